#pragma once

#include <initializer_list>
#include <memory>
#include <span>

#include "tarn/tensor.hpp"

namespace tarn {

/// An operator prepared on a device. It is immutable and holds no data, so threads can share it.
class Plan {
 public:
  struct Data;
  Plan(std::shared_ptr<const Data> data, Device device);

  const Op& op() const;
  /// The backend and its kernel, such as "simd:rows".
  const std::string& kernel() const;
  int64_t scratch_bytes() const;
  int64_t saved_bytes() const;

  /// Whether only the slowest of the device's backends accepted it.
  bool is_last_resort() const;

  /// What `run` takes. Saved winners and packed weights are u8 tensors, and an operand with strides
  /// is the flat run of elements that it reaches.
  std::span<const TensorType> inputs() const;
  std::span<const TensorType> outputs() const;

  /// Checks the tensors and runs, on the plan's stream or, if it has none, on the first output's.
  /// Given `scratch_bytes()` of scratch, pooling allocates nothing.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           const Tensor& scratch = {}) const;
  void run(std::initializer_list<Tensor> inputs, std::initializer_list<Tensor> outputs,
           const Tensor& scratch = {}) const {
    run(std::span(inputs), std::span(outputs), scratch);
  }

  /// Runs on raw memory, unchecked. Without scratch, it takes some from the device.
  void launch(Buffers buffers) const;

  /// The second input of a convolution or a matrix product, in the form that `run` takes.
  Tensor pack(const Tensor& weight) const;

  const Data& data() const;

 private:
  std::shared_ptr<const Data> data_;
  Device device_;
};

}  // namespace tarn
