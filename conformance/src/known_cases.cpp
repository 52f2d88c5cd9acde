#include <fmt/format.h>

#include "conformance/src/harness.hpp"
#include "core/src/files/json.hpp"
#include "tarn/autodiff.hpp"
#include "tarn/nn/compile.hpp"
#include "tarn/nn/model_file.hpp"
#include "tarn/nn/pool_module.hpp"

namespace tarn::conformance {
namespace {

constexpr std::string_view cases_json =
#include "cases.json.inc"
    ;

/// In f64 on the reference. "nan" and "inf" are spelt as strings.
Tensor tensor_of(const Json& json) {
  std::vector<double> values;
  for (const Json& value : json["data"])
    values.push_back(value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>());
  return Tensor::from(read_shape(json["shape"]), values, reference());
}

/// Counts `check`, which returns its problem, under `name`.
void attempt(Report& report, const std::string& name, const std::string& about,
             const std::function<std::string()>& check) {
  std::string problem;
  try {
    problem = check();
  } catch (const Unsupported& error) {
    const std::string_view message = error.what();
    ++report.skipped[std::string(
        message.substr(message.rfind(" (") + 2, message.size() - message.rfind(" (") - 3))];
    return;
  } catch (const Error& error) {
    problem = error.what();
  }
  if (problem.empty()) {
    ++report.passed[name];
  } else {
    report.failures.push_back(fmt::format("{} ({}): {}", about, name, problem));
  }
}

void check_case(const Json& known, const Device& device, DType dtype, MemoryFormat format,
                Report& report) {
  const nn::AnyModule module = nn::ModelFile::from_json(known["layer"].dump()).model;
  const auto& pool = dynamic_cast<const nn::PoolModule&>(*module);
  const auto input = [&](const char* key) {
    return tensor_of(known[key]).to(dtype).to(format).to(device);
  };
  const Tensor x = input("x");
  const Tensor dy = input("dy");
  const Pooling pooling = pool.resolve(x.shape());
  const auto differs = [&](const char* key, const Tensor& actual) {
    // The answers have nine digits, and no sum's terms are far above 1 unless the sum is.
    const Tensor expected = tensor_of(known[key]);
    std::vector<double> scale = magnitudes(expected).to_vector<double>();
    for (double& value : scale) value += 1;
    const double slack = pooling.has_winners() ? 0 : std::max(8 * summing_epsilon(dtype), 1e-8);
    return mismatch(key, actual, expected, Tensor::from(expected.shape(), scale, reference()),
                    slack);
  };
  const auto check = [&](const char* what, const std::function<std::string()>& work) {
    attempt(report, fmt::format("known {}, {}", what, to_string(format)), known["about"], work);
  };
  const auto gradient = [&](const auto& backward, const Tensor& source) {
    const Tensor dx = Tensor::full(x.type(), std::nan(""), device);
    backward(pooling, source, dy, dx, 0);
    return differs("dx", dx);
  };

  check("values", [&] { return differs("y", pool.forward(x)); });
  check("gradients", [&] {
    nn::Saved saved;
    const Tensor y = pool.forward(x, saved);
    return differs("y", y) + differs("dx", pool.backward(saved, dy)) +
           gradient(nn::pool_backward_from_input, x);
  });
  if (!known.contains("indices")) return;
  for (const DType index_type : {DType::i64, DType::i32}) {
    check("indices", [&] {
      const auto [y, indices] = pool.forward_with_indices(x, index_type);
      return differs("y", y) + differs("indices", indices) +
             gradient(nn::pool_backward_from_indices, indices);
    });
  }
}

/// For a layer with any inputs and outputs. A tensor that names no type has `dtype`.
void check_layer(const Json& known, const Device& device, DType dtype, MemoryFormat format,
                 Report& report) {
  nn::AnyModule layer = nn::ModelFile::from_json(known["layer"].dump()).model;
  const auto type_of = [&](const Json& tensor) {
    return tensor.contains("dtype") ? parse_dtype(tensor["dtype"].get<std::string>()) : dtype;
  };
  const auto given = [&](const Json& tensor) {
    return tensor_of(tensor).to(type_of(tensor)).to(format).to(device);
  };
  const auto differs = [&](const Tensor& actual, const Json& expected) -> std::string {
    if (actual.dtype() != type_of(expected)) return "a result is " + to_string(actual.type());
    const double slack =
        is_floating(actual.dtype()) ? std::max(64 * summing_epsilon(dtype), 1e-8) : 0;
    return far_from("a result", actual, tensor_of(expected), slack);
  };
  const auto all_differ = [&](const Tensors& outputs) {
    std::string problems = outputs.size() == known["outputs"].size() ? "" : "an output is missing";
    for (std::size_t i = 0; i < outputs.size() && problems.empty(); ++i)
      problems = differs(outputs[i], known["outputs"][i]);
    return problems;
  };
  const auto check = [&](const char* what, const std::function<std::string()>& work) {
    attempt(report, fmt::format("known layers, {}, {}", what, to_string(format)), known["about"],
            work);
  };
  Tensors inputs;
  for (const Json& input : known["inputs"]) inputs.push_back(given(input));
  layer->to(device);

  check("eager", [&] { return all_differ(layer->forward_all(inputs)); });
  check("compiled", [&] { return all_differ(nn::compile(layer, device).forward_all(inputs)); });
  if (!known.contains("dx")) return;
  check("gradients", [&] {
    const Tensor dy = given(known["dy"]);
    const auto weighted = [&](const Tensors& x) { return (layer->forward_all(x)[0] * dy).sum(); };
    return differs(gradients(weighted, inputs)[0], known["dx"]);
  });
}

}  // namespace

Report known_cases(const Device& device, DType dtype, int threads) {
  const Json file = parse_json(cases_json);
  const auto check_all = [&](const Json& cases, const auto& check) {
    return run_cases({.seed = 0, .cases = static_cast<int>(cases.size()), .threads = threads},
                     [&](std::uint64_t position) {
                       Report one;
                       for (const MemoryFormat format :
                            {MemoryFormat::channels_first, MemoryFormat::channels_last})
                         check(cases[position], device, dtype, format, one);
                       return one;
                     });
  };
  Report report = check_all(file["cases"], check_case);
  report += check_all(file["layers"], check_layer);
  for (const Json& refused : file["refused"]) {
    attempt(report, "known refusals", refused["about"], [&]() -> std::string {
      try {
        nn::ModelFile::from_json(refused["layer"].dump())
            .model->forward(Tensor({read_shape(refused["shape"]), dtype}, device));
      } catch (const InvalidArgument&) {
        return "";
      }
      return "it was accepted";
    });
  }
  return report;
}

}  // namespace tarn::conformance
