#pragma once

#include "tarn/nn/batch.hpp"
#include "tarn/nn/gradients.hpp"
#include "tarn/nn/optimizers.hpp"
#include "tarn/ranks.hpp"

namespace tarn::nn {

struct TrainerOptions {
  UpdateOptions updates{};
  /// How many steps make one update, from the mean of their gradients weighted by batch size.
  int64_t accumulate = 1;
  /// The type to compute in: by default the model's. With a 16-bit type, weights and statistics are
  /// kept in f32, and with f16 the loss is scaled so that small gradients survive.
  std::optional<DType> dtype{};
  /// Of dropout.
  std::uint64_t seed = 0;
  CompileOptions compile{};

  /// Each of these ranks passes its share of every batch, which may be empty. They start from the
  /// weights of rank 0, and all take the step that one process would take for the whole batch.
  Ranks ranks{};
  /// Whether batch norm takes its statistics from the whole batch, and not from each share.
  bool sync_batch_norm = false;
  /// About how many bytes of gradients the ranks add up at a time.
  int64_t bucket_bytes = int64_t{25} << 20;
};

struct StepResult {
  /// Of the whole batch, even if several ranks share it.
  double loss;
  /// On the host if the batch was, and otherwise on the trainer's device. Floating-point ones are
  /// at least f32.
  Tensors outputs;
};

/// Compiles forward, loss, backward and update as one graph for each type of batch. It moves the
/// model to its device and updates it there, so the model is always current. Copies of the model
/// and of its tensors stay as they were.
class Trainer {
 public:
  Trainer(ChangingModel model, Loss loss, const OptimizerConfig& optimizer,
          const Device& device = {}, const TrainerOptions& options = {});
  Trainer(ChangingModel model, SingleLoss loss, const OptimizerConfig& optimizer,
          const Device& device = {}, const TrainerOptions& options = {})
      : Trainer(model, for_lists(std::move(loss)), optimizer, device, options) {}
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// The batch may be on any device. If this throws, as it does with Diverged for a loss that is
  /// not finite, the model and the optimiser are as they were. Only clipping and f16 check the
  /// gradients too; if those are not finite, what has accumulated is dropped.
  StepResult step(const Batch& batch);
  StepResult step(const Tensor& x, const Tensor& target) { return step(Batch{{x}, {target}}); }
  /// Updates from the steps that have accumulated, if there are any, as at the end of an epoch.
  void finish_accumulation();

  /// The loss outside training mode, with the current weights.
  StepResult evaluate(const Batch& batch);

  /// Text of your own for a checkpoint, such as what the data is.
  using Notes = std::map<std::string, std::string>;
  /// Writes all that a later run needs to go on with the same bits. The file appears whole or not
  /// at all, and never with weights that are not finite. `load_weights` also reads it. Of several
  /// ranks, only rank 0 writes it, and only rank 0 reads it for them all.
  void save_checkpoint(const std::filesystem::path& path, const Notes& notes = {}) const;
  /// Returns its notes. The model, this trainer's optimiser and options, and the `expected` notes
  /// must be those that it was saved with, or else nothing changes. The loss is a function, so it
  /// is not compared.
  Notes load_checkpoint(const std::filesystem::path& path, const Notes& expected = {});

  /// How many steps it has taken, which is where a DataLoader resumes.
  int64_t steps() const;
  /// How many updates in f16 it has left out because their scaled gradients overflowed. A
  /// checkpoint does not hold this count.
  int64_t skipped_updates() const;
  /// That of the next update.
  double learning_rate() const;
  /// The memory for activations, gradients and scratch.
  int64_t workspace_bytes() const;

 private:
  struct Parts;
  Parts& parts() const;

  std::unique_ptr<Parts> parts_;
};

}  // namespace tarn::nn
