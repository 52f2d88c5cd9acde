#pragma once

#include "core/src/place.hpp"
#include "tarn/nn/summary.hpp"

namespace tarn::nn {

/// `layer1.0.conv1 (Conv2d)`, for messages.
std::string place_of(const Module& module, const std::string& path);

/// One `forward` of a module. It holds no pointer to it, because that may have been a temporary.
struct Call {
  /// Without the figures that follow from shapes.
  Summary::Row row;
  /// Traced tensors; none if it threw.
  Tensors outputs{};
};

/// While one exists, it lists the modules that run on this thread, as if none had been running.
class CallLog {
 public:
  CallLog();
  ~CallLog();
  CallLog(const CallLog&) = delete;
  CallLog& operator=(const CallLog&) = delete;

  /// Each before those that it makes.
  std::vector<Call> calls;
  std::size_t failed_call = 0;

 private:
  CallLog* outer_log_;
  const class Running* outer_call_;
};

/// Marks a module as running on this thread, so that errors, traces and tapes can name it.
class Running final : public AtPlace {
 public:
  explicit Running(const Module& module);
  ~Running() override;

  /// Whether a module is running on this thread.
  static bool is_any();
  /// The one that is, or null.
  static const Module* innermost_module();
  /// Whether the one that is, or one that called it, is a plain member of its caller.
  static bool is_unregistered();

  void returns(const Tensor& output) const;
  void returns(const Tensors& outputs) const;
  void fails(Error& error) const;

 private:
  PlaceRef describe() const override;
  std::string path() const;

  const Module& module_;
  const Running* caller_;
  const Module& outermost_;
  bool is_unregistered_;
  int depth_;
  std::size_t row_ = 0;
};

/// Runs `work` as `module`, whose path goes in front of any error.
auto run_as(const Module& module, const auto& work) {
  module.children();  // Throws if it was moved from.
  const Running running(module);
  try {
    auto result = work();
    running.returns(result);
    return result;
  } catch (Error& error) {
    running.fails(error);
    throw;
  }
}

}  // namespace tarn::nn
