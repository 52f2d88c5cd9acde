#pragma once

#include <cudnn.h>

#include <vector>

#include "backends/cuda/layers/layers.hpp"

namespace tarn::cuda {

/// A convolution with symmetric padding, and x, y and the weight all in one memory format.
class CudnnConv {
 public:
  /// One way to run it.
  struct Method {
    cudnnConvolutionFwdAlgo_t algorithm;
    int64_t workspace_bytes;
    /// cuDNN adds the bias and applies the activation too; otherwise a kernel of ours does.
    bool fused;
  };

  CudnnConv(const Gpu& gpu, const Conv& op, MemoryFormat format);

  /// What cuDNN offers, its own best guess first. A fused method may still fail when it runs.
  std::vector<Method> methods() const;
  /// Only the weight and the scratch must be aligned to more than an element.
  cudnnStatus_t run(const Method& method, const Buffers& buffers) const;

 private:
  cudnnStatus_t run_aligned(const Method& method, const Buffers& buffers) const;

  int gpu_;
  Conv op_;
  Kernel finish_;
  std::shared_ptr<cudnnTensorStruct> x_, y_, bias_;
  std::shared_ptr<cudnnFilterStruct> weight_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
  std::shared_ptr<cudnnActivationStruct> activation_;
};

/// Times each method that runs and passes NaN on, which a fused ReLU may not.
CudnnConv::Method fastest_method(Backend& backend, const Gpu& gpu, const CudnnConv& convolution,
                                 const Conv& op);

void check_cudnn(cudnnStatus_t status);

}  // namespace tarn::cuda
