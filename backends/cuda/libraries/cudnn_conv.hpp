#pragma once

#include <cudnn.h>

#include <vector>

#include "backends/cuda/gpu.hpp"

namespace tarn::cuda {

/// Any pass of a convolution with symmetric padding, whose weight is in the format of x and y.
class CudnnConv {
 public:
  /// One way to run it.
  struct Method {
    /// From the pass's own list.
    int algorithm;
    int64_t workspace_bytes;
    /// cuDNN adds the bias and applies the activation too; otherwise a kernel of ours does.
    bool fused;

    std::string name() const {
      return "cudnn " + std::to_string(algorithm) + (fused ? " fused" : "");
    }
  };

  CudnnConv(const Gpu& gpu, const ConvolutionLayer& op);

  const ConvolutionLayer& op() const { return op_; }
  /// Of the two inputs, the bias and the result.
  const std::array<int64_t, 4>& sizes() const { return sizes_; }
  /// What cuDNN offers, its own best guess first. A fused method may still fail when it runs.
  std::vector<Method> methods() const;
  void warm_up(const Method& method) const;
  /// Only the scratch must be aligned to more than an element.
  cudnnStatus_t run(const Method& method, const Buffers& buffers) const;

 private:
  cudnnStatus_t run_aligned(const Method& method, const Buffers& buffers) const;

  int gpu_;
  ConvolutionLayer op_;
  std::array<int64_t, 4> sizes_{};
  Kernel finish_;
  std::shared_ptr<cudnnTensorStruct> x_, y_, bias_;
  std::shared_ptr<cudnnFilterStruct> weight_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
  std::shared_ptr<cudnnActivationStruct> activation_;
};

/// Of the methods that run and pass NaN on, which a fused ReLU may not. It times them, unless the
/// disk cache knows.
CudnnConv::Method fastest_method(Backend& backend, const Gpu& gpu, const CudnnConv& convolution,
                                 const std::vector<CudnnConv::Method>& methods);

void check_cudnn(cudnnStatus_t status);
std::size_t cudnn_version();

}  // namespace tarn::cuda
