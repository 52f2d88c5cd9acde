#pragma once

#include <mutex>

#include "tarn/nn/gradients.hpp"
#include "tarn/ops.hpp"

namespace tarn::nn {

/// A compiled loss keeps the values that it captured. To notice when those change, this traces the
/// loss alone now and then, and compares what it does. Threads can share it.
class WatchedLoss {
 public:
  WatchedLoss(const Module& model, Loss loss) : model_(model), loss_(std::move(loss)) {}

  /// The loss to compile, which must not outlive this. It is empty if the given one was.
  Loss function();
  /// Calls `program`, which was compiled from that function. Throws instead if the loss has
  /// changed.
  Tensors run(const auto& program) {
    before_run();
    Tensors results = program();
    after_run();
    return results;
  }

 private:
  /// Empty for a tensor that is undefined.
  using Types = std::vector<std::optional<TensorType>>;
  struct Arguments {
    Device device;
    Types outputs, targets, parameters;
  };
  struct Formula {
    std::vector<Op> ops;
    /// Of the rest of the graph, with its constants.
    std::string checksum;
    int64_t constant_bytes = 0;
  };

  Formula traced(const Arguments& arguments) const;
  void before_run();
  void after_run();

  const Module& model_;
  Loss loss_;
  std::mutex mutex_;
  std::optional<Arguments> arguments_;
  std::optional<Formula> first_;
  int64_t runs_ = 0;
  int64_t next_check_ = 1;
};

}  // namespace tarn::nn
