#include "cli/train/score.hpp"

#include <fmt/format.h>

#include <iostream>

#include "cli/train/interrupt.hpp"
#include "cli/train/outputs.hpp"
#include "cli/train/progress.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::cli {

nn::TrainerOptions with_flags(nn::TrainerOptions given, const Options& options,
                              const TrainOptions& flags, const Ranks& ranks) {
  given.dtype = options.dtype.empty() ? DType::f32 : parse_dtype(options.dtype);
  given.compile.allow_tf32 = options.allow_tf32;
  given.compile.deterministic = !flags.nondeterministic;
  given.sync_batch_norm = flags.sync_batch_norm;
  given.ranks = ranks;
  return given;
}

Tally scored(nn::Trainer& trainer, Data& data, const nn::LossConfig& loss, const Device& device) {
  const int64_t batches = data.loader().batches_per_epoch();
  ProgressBar bar("scoring", batches);
  const Stopwatch stopwatch;
  Tally tally;
  for (int64_t done = 1; done <= batches; ++done) {
    stop_if_interrupted();
    const nn::Batch batch = data.next(device);
    tally.add(trainer.evaluate(batch), batch, loss, data.ranks());
    tally.seconds = stopwatch.seconds();
    bar.show(done, tally);
  }
  return tally;
}

void score(const Options& options, const TrainOptions& flags) {
  nn::ModelFile file = load_model(options);
  const nn::Recipe recipe = recipe_for(file, flags);
  const Device device = options.device();
  if (options.dtype == "f64") file.model->to(DType::f64);
  std::vector<std::string> classes;
  if (!options.weights.empty()) {
    file.load_weights(options.weights);
    classes = stored_classes(options.weights);
  } else if (!nn::has_weights(*file.model)) {
    throw InvalidArgument("--weights is required");
  }
  Data data(flags.data, {file, recipe, options, flags.threads, false, classes});
  for (const std::string& remark : data.remarks()) std::cout << remark << '\n';

  nn::Trainer trainer(*file.model, recipe.loss_function(), nn::SGDConfig{}, device,
                      with_flags({}, options, flags));
  const Tally tally = scored(trainer, data, recipe.loss, device);
  std::cout << fmt::format("{:.0f} samples: {}\n", tally.samples, tally.text());
}

}  // namespace tarn::cli
