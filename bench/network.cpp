#include "bench/network.hpp"

#include <fmt/format.h>

#include <chrono>
#include <tarn/tarn.hpp>

#include "bench/rig.hpp"
#include "core/src/text.hpp"

namespace tarn::bench {
namespace {

Shape batch_shape(const nn::ModelFile& file, int64_t batch) {
  if (!file.input_shape || file.input_shape->empty())
    throw InvalidArgument("the model file needs an input_shape");
  Shape shape = *file.input_shape;
  shape[0] = batch;
  return shape;
}

void report(const NetworkOptions& options, DType dtype, double microseconds,
            const std::string& more) {
  fmt::print(R"({{"model": {}, "batch": {}, "dtype": "{}", "us": {:.1f}, {}}})"
             "\n",
             json_string(options.model), options.batch, to_string(dtype), microseconds, more);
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
  const Shape shape = batch_shape(file, options.batch);
  nn::randomize_weights(*file.model, 0);
  const nn::Executable network = nn::compile(*file.model, device, {shape, dtype}, options.compile);

  std::vector<Tensor> inputs;
  inputs.reserve(rotation);
  for (int set = 0; set < rotation; ++set)
    inputs.push_back(Tensor::random(shape, device, dtype, set));
  report(options, dtype, wall_time([&](int set) { network.forward(inputs[set]); }, device, 1),
         fmt::format(R"("workspace_bytes": {})", network.workspace_bytes()));
}

void time_training(const NetworkOptions& options, const Device& device, DType dtype) {
  nn::ModelFile file = nn::ModelFile::load(options.model);
  const Shape shape = batch_shape(file, options.batch);
  nn::initialize_weights(*file.model, 0);
  // As the peers get it. A step moves far more than any cache holds, so one batch is enough.
  const Tensor x = Tensor::random(shape).to(MemoryFormat::channels_last).to(device);
  const Tensor labels = random_labels(nn::summarize(*file.model, shape)).to(device);

  const auto start = std::chrono::steady_clock::now();
  nn::Trainer trainer(*file.model, nn::cross_entropy,
                      nn::SGDConfig{.lr = 1e-4, .momentum = 0.9, .weight_decay = 1e-4}, device,
                      {.dtype = dtype, .compile = options.compile});
  trainer.step(x, labels);
  const std::chrono::duration<double> first = std::chrono::steady_clock::now() - start;
  const double microseconds =
      wall_time([&](int) { trainer.step(x, labels); }, device, device.backend().is_host() ? 1 : 5);
  const MemoryUse memory = device.memory_use();
  report(
      options, dtype, microseconds,
      fmt::format(
          R"("pass": "train", "first_step_s": {:.2f}, "workspace_bytes": {}, "memory_bytes": {})",
          first.count(), trainer.workspace_bytes(), memory.held + memory.cached));
}

}  // namespace tarn::bench
