#include <fmt/format.h>

#include <csignal>
#include <tarn/nn/containers.hpp>
#include <tarn/nn/gradients.hpp>
#include <tarn/nn/weights.hpp>

#include "cli/input_types.hpp"
#include "cli/run_files.hpp"
#include "core/src/files/file.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::cli {
namespace {

void give_weights(nn::ModelFile& file, const Options& options) {
  nn::Module& model = *file.model;
  if (!options.weights.empty()) return file.load_weights(options.weights);
  if (options.random_weights) return nn::randomize_weights(model, *options.random_weights);
  if (!nn::has_weights(model)) {
    throw InvalidArgument(
        fmt::format("{}: the model has parameters but no weights; pass --weights FILE, or "
                    "--random-weights SEED",
                    options.model));
  }
}

/// The model's one layer, with its indices as a second output.
nn::AnyModule with_indices(const nn::Module& model) {
  if (dynamic_cast<const nn::Sequential*>(&model) != nullptr && model.children().size() == 1)
    return with_indices(*model.children()[0]);
  const std::string type = model.type();
  if (type.find("MaxPool") == std::string::npos && type.find("MinPool") == std::string::npos)
    throw InvalidArgument("--indices needs a model that is one max or min pooling layer");
  std::vector<nn::Setting> settings = model.settings();
  if (model.output_names().empty()) settings.push_back({"return_indices", "true", {}, {}});
  nn::AnyModule layer = nn::ModelFile::from_json(nn::described(type, settings)).model;
  layer->set_name(model.name());
  return layer;
}

/// Its gradient for each output is that of `dy`.
Tensor weighted_sum(const Tensors& outputs, const Tensors& dy) {
  if (dy.size() > outputs.size())
    throw InvalidArgument("there are more --grad-output files than outputs");
  Tensor total;
  for (std::size_t i = 0; i < dy.size(); ++i) {
    if (!dy[i].defined()) continue;
    if (!is_floating(outputs[i].dtype()))
      throw InvalidArgument(
          fmt::format("output {} is {}, so it has no gradient", i, to_string(outputs[i].type())));
    if (dy[i].shape() != outputs[i].shape())
      throw InvalidArgument(fmt::format("the gradient has shape {}, but its output has {}",
                                        to_string(dy[i].shape()), to_string(outputs[i].shape())));
    const Tensor term = (outputs[i] * dy[i]).sum();
    total = total.defined() ? total + term : term;
  }
  return total;
}

/// The outputs, and with `dy` the gradients too.
nn::AllGradients compute(nn::AnyModule owned, const Tensors& inputs, const Tensors& dy, DType dtype,
                         const Options& options) {
  nn::Module& model = *owned;
  if (inputs.empty()) return {{}, model.forward_all({}), {}, {}};
  const Device& device = inputs[0].device();
  const nn::CompileOptions compiling{.allow_tf32 = options.allow_tf32, .use_graph = false};
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back(input.type());
  const bool only_infers = dy.empty() && !options.training;
  nn::AllGradients results;
  // Without a floating-point input to follow, a model computes in the type of its weights.
  const bool converts = !only_infers || std::ranges::count(types, dtype, &TensorType::dtype) == 0;
  if (converts && is_floating(dtype)) model.to(dtype);
  if (only_infers || options.profile) {
    std::optional<nn::Summary> summary;
    if (options.profile) summary = nn::summarize_all(model, types);
    nn::AnyModule given = only_infers ? std::move(owned) : nn::AnyModule(model);
    // The form for any inputs keeps a copy of the weights, which one input can do without.
    const nn::Executable compiled =
        types.size() == 1 ? nn::compile(std::move(given), device, types[0], compiling)
                          : nn::compile(std::move(given), device, compiling).for_inputs(types);
    results.outputs = compiled.forward_all(inputs);
    if (summary) {
      summary->add_steps(compiled.profile_all(inputs));
      print(*summary, options);
    }
  }
  if (only_infers) return results;
  model.to(device);
  nn::Training training{.seed = options.seed};
  if (!dy.empty())
    return nn::compile(nn::ValueAndGrad(model, weighted_sum), compiling)
        .all(inputs, dy, options.training ? &training : nullptr);
  results.outputs = model.forward_all(inputs, training);
  return results;
}

}  // namespace

void run(const Options& options) {
  // As errors rather than signals, a closed pipe and a size limit get a message.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  nn::ModelFile file = load_model(options);
  nn::Module& model = *file.model;
  const Device device = options.device();
  RunFiles files(options, file);

  Tensors inputs = files.read_inputs();
  std::vector<TensorType> types;
  for (const Tensor& input : inputs)
    types.push_back({input.shape(), input.dtype(), options.format_or(input.memory_format())});
  const Precision precision = precision_for(model, types, options.chosen_type());
  const DType dtype = precision.working;
  types = input_types(model, types, dtype);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    in_file(files.input_path(i), [&] { inputs[i] = converted_input(inputs[i], types[i].dtype); });
    inputs[i] = inputs[i].to(types[i].format).to(device);
  }
  Tensors dy = files.read_grad_outputs();
  if (!dy.empty() && !is_floating(dtype))
    throw InvalidArgument("gradients need a floating-point --dtype, not " + options.dtype);
  for (Tensor& each : dy) {
    if (each.defined()) each = each.to(dtype).to(types.at(0).format).to(device);
  }
  // Weights stay as exact as their file until batch norm has been folded into them.
  if (dtype == DType::f64) model.to(dtype);
  give_weights(file, options);

  nn::AllGradients results;
  Tensor indices;
  in_file(options.model, [&] {
    const bool writes_indices = !options.indices.empty();
    results = compute(writes_indices ? with_indices(model) : std::move(file.model), inputs, dy,
                      dtype, options);
    if (!writes_indices) return;
    indices = results.outputs.back().to(Device());
    results.outputs.pop_back();
  });

  // A result in another type than the one computed in was the model's own choice.
  const auto make_writable = [&](Tensor& result) {
    if (result.defined())
      result = result.to(Device()).to(result.dtype() == dtype ? precision.results : result.dtype());
  };
  std::ranges::for_each(results.outputs, make_writable);
  std::ranges::for_each(results.inputs, make_writable);
  for (auto& [path, gradient] : results.parameters) make_writable(gradient);
  files.write_outputs(results.outputs);
  files.write(options.indices, indices);
  files.write_grad_inputs(results.inputs);
  files.write_grad_weights(results.parameters);
  files.commit();
}

}  // namespace tarn::cli
