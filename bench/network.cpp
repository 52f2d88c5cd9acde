#include "bench/network.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <tarn/tarn.hpp>

#include "bench/rig.hpp"
#include "core/src/text.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::bench {
namespace {

std::vector<Shape> batch_shapes(const nn::ModelFile& file, const NetworkOptions& options) {
  std::vector<Shape> shapes = file.more_input_shapes;
  if (file.input_shape) shapes.insert(shapes.begin(), *file.input_shape);
  if (!options.sample_shape.empty()) {
    shapes.assign(std::max<std::size_t>(file.model->input_names().size(), 1), Shape{1});
    for (Shape& shape : shapes)
      shape.insert(shape.end(), options.sample_shape.begin(), options.sample_shape.end());
  }
  if (shapes.empty() || shapes[0].empty())
    throw InvalidArgument("the model file fixes no input_shape; pass --sample-shape");
  for (Shape& shape : shapes) {
    if (!shape.empty())
      shape[0] = options.batch.value_or(file.model->declared_inputs().empty() ? 1 : shape[0]);
  }
  return shapes;
}

/// An input that the model declares as integers or bools is all ones, as a mask would be.
Tensors random_inputs(const nn::Module& model, const std::vector<Shape>& shapes,
                      const Device& device, DType dtype, int seed) {
  const std::vector<nn::DeclaredInput> declared = model.declared_inputs();
  Tensors inputs;
  for (const Shape& shape : shapes) {
    const DType own = inputs.size() < declared.size() ? declared[inputs.size()].dtype : dtype;
    inputs.push_back(is_floating(own) ? Tensor::random(shape, device, dtype, seed)
                                      : Tensor::full({shape, own}, 1, device));
  }
  return inputs;
}

void report(const NetworkOptions& options, const TensorType& input, double microseconds,
            const std::string& more) {
  fmt::print(R"({{"model": {}, "batch": {}, "dtype": "{}", "us": {:.1f}, {}}})"
             "\n",
             json_string(options.model), input.shape[0], to_string(input.dtype), microseconds,
             more);
}

/// One for each row of scores, whose classes are along axis 1.
Tensor random_labels(const nn::Summary& summary) {
  if (!summary.error.empty()) throw InvalidArgument(summary.error);
  Shape scores = summary.rows[0].output.value_or(Shape());
  if (scores.rank() < 2) throw InvalidArgument("the model gives no scores for classes");
  const int64_t classes = scores[1];
  scores.erase(scores.begin() + 1);
  return ((Tensor::random(scores) + 1) * 1e6).to(DType::i64) % classes;
}

}  // namespace

void time_forward(const NetworkOptions& options, const Device& device, DType dtype) {
  nn::ModelFile file = nn::ModelFile::load(options.model);
  const std::vector<Shape> shapes = batch_shapes(file, options);
  if (!nn::has_weights(*file.model)) nn::randomize_weights(*file.model, 0);
  std::vector<Tensors> inputs;
  inputs.reserve(rotation);
  for (int set = 0; set < rotation; ++set)
    inputs.push_back(random_inputs(*file.model, shapes, device, dtype, set));
  std::vector<TensorType> types;
  for (const Tensor& input : inputs[0]) types.push_back({input.shape(), input.dtype()});
  if (std::ranges::count(types, dtype, &TensorType::dtype) == 0) file.model->to(dtype);
  const nn::Executable network =
      types.size() == 1 ? nn::compile(std::move(file.model), device, types[0], options.compile)
                        : nn::compile(*file.model, device, options.compile).for_inputs(types);
  report(options, {shapes[0], dtype},
         wall_time([&](int set) { network.forward_all(inputs[set]); }, device, 1),
         fmt::format(R"("workspace_bytes": {})", network.workspace_bytes()));
}

void time_training(const NetworkOptions& options, const Device& device, DType dtype) {
  nn::ModelFile file = nn::ModelFile::load(options.model);
  const Shape shape = batch_shapes(file, options)[0];
  if (!nn::has_weights(*file.model)) nn::initialize_weights(*file.model, 0);
  // As the peers get it. A step moves far more than any cache holds, so one batch is enough.
  const Tensor x = Tensor::random(shape).to(MemoryFormat::channels_last).to(device);
  const Tensor labels = random_labels(nn::summarize(*file.model, shape)).to(device);

  const Ranks ranks = options.as_rank ? Ranks::join({.even_alone = true}) : Ranks();
  if (ranks.count() > 1) throw InvalidArgument("--as-rank times one process; start it alone");

  const auto start = std::chrono::steady_clock::now();
  nn::Trainer trainer(*file.model, nn::cross_entropy,
                      nn::SGDConfig{.lr = 1e-4, .momentum = 0.9, .weight_decay = 1e-4}, device,
                      {.dtype = dtype, .compile = options.compile, .ranks = ranks});
  trainer.step(x, labels);
  const std::chrono::duration<double> first = std::chrono::steady_clock::now() - start;
  const double microseconds =
      wall_time([&](int) { trainer.step(x, labels); }, device, device.backend().is_host() ? 1 : 5);
  const MemoryUse memory = device.memory_use();
  report(
      options, {shape, dtype}, microseconds,
      fmt::format(
          R"("pass": "train", "first_step_s": {:.2f}, "workspace_bytes": {}, "memory_bytes": {})",
          first.count(), trainer.workspace_bytes(), memory.held + memory.cached));
}

}  // namespace tarn::bench
