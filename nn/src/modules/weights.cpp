#include "tarn/nn/weights.hpp"

#include <fmt/ranges.h>

#include "core/src/files/file.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

/// Placeholders included.
NamedTensors declared(const Module& model) {
  NamedTensors tensors;
  for (const auto& [path, parameter] : model.parameters()) {
    if (!tensors.emplace(path, parameter->value).second) {
      throw InvalidArgument(
          fmt::format("two parameters have the path {}; rename a layer", in_quotes(path)));
    }
  }
  return tensors;
}

std::vector<std::string> differences(const NamedTensors& wanted, const NamedTensors& given) {
  std::vector<std::string> lines;
  for (const auto& [path, tensor] : wanted) {
    const auto found = given.find(path);
    if (found == given.end()) {
      lines.push_back(fmt::format("missing: {} {}", printable(path), to_string(tensor.shape())));
    } else if (found->second.shape() != tensor.shape()) {
      lines.push_back(fmt::format("misshapen: {} has shape {}, but must have {}", printable(path),
                                  to_string(found->second.shape()), to_string(tensor.shape())));
    } else if (!is_floating(found->second.dtype())) {
      lines.push_back(fmt::format("not floating-point: {} is {}", printable(path),
                                  to_string(found->second.dtype())));
    }
  }
  for (const auto& [path, tensor] : given) {
    if (!wanted.contains(path) && !("." + path).ends_with(".num_batches_tracked")) {
      lines.push_back(fmt::format("unexpected: {} {}", printable(path), to_string(tensor.shape())));
    }
  }
  return lines;
}

/// Without the prefixes that PyTorch's DataParallel and torch.compile put on every path.
NamedTensors unwrapped(const NamedTensors& given, const NamedTensors& wanted) {
  for (const std::string_view prefix : {"module.", "_orig_mod."}) {
    NamedTensors inner;
    for (const auto& [path, tensor] : given) {
      if (path.starts_with(prefix)) inner.emplace(path.substr(prefix.size()), tensor);
    }
    if (inner.empty() || inner.size() < given.size()) continue;
    // A layer may have such a name too.
    inner = unwrapped(inner, wanted);
    if (differences(wanted, inner).size() < differences(wanted, given).size()) return inner;
  }
  return given;
}

}  // namespace

NamedTensors weights(const Module& model) {
  NamedTensors tensors = declared(model);
  for (const auto& [path, tensor] : tensors) {
    if (tensor.is_placeholder())
      throw InvalidArgument(fmt::format("{}: {}", printable(path), no_weights));
  }
  return tensors;
}

void set_weights(Module& model, const NamedTensors& tensors) {
  NamedTensors converted = declared(model);
  if (const std::vector<std::string> lines = differences(converted, tensors); !lines.empty()) {
    throw InvalidArgument(
        fmt::format("the weights do not fit the model:\n  {}", fmt::join(lines, "\n  ")));
  }
  for (auto& [path, tensor] : converted)
    tensor = tensors.at(path).to(tensor.dtype()).to(tensor.device());
  model.each_parameter(
      [&](const std::string& path, Parameter& parameter) { parameter.value = converted.at(path); });
}

void load_weights(Module& model, const std::filesystem::path& path) {
  const NamedTensors tensors = load_safetensors(path);
  in_file(path, [&] { set_weights(model, unwrapped(tensors, declared(model))); });
}

void save_weights(const Module& model, const std::filesystem::path& path) {
  save_safetensors(path, weights(model));
}

void randomize_weights(Module& model, std::uint64_t seed) {
  NamedTensors tensors;
  for (const auto& [path, parameter] : model.parameters()) {
    const Tensor values =
        Tensor::random(parameter->value.shape(), {}, DType::f32, seed * 1'000'003 + tensors.size());
    for (float& value : std::span(values.data<float>(), values.shape().elements())) {
      value = static_cast<float>(parameter->centre + parameter->spread * value);
    }
    tensors[path] = values;
  }
  set_weights(model, tensors);
}

}  // namespace tarn::nn
