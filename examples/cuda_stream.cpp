// Pools the caller's own CUDA memory, on the caller's own stream.

#include <cuda_runtime_api.h>

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main() try {
  const Device gpu("cuda");
  const std::array<float, 8> input{1, 5, 2, 0, 3, 4, 8, 7};
  std::array<float, 2> output{};

  cudaStream_t stream = nullptr;
  void* x = nullptr;
  void* y = nullptr;
  cudaStreamCreate(&stream);
  cudaMalloc(&x, sizeof input);
  cudaMalloc(&y, sizeof output);
  cudaMemcpyAsync(x, input.data(), sizeof input, cudaMemcpyHostToDevice, stream);

  const Device device = gpu.on_stream(stream);
  const Shape shape{1, 1, 2, 4};
  const Pool op{nn::MaxPool2dConfig{.kernel_size = 2}.resolve(shape), {shape}};
  device.plan(op).run({Tensor::borrow(x, op.x, device)}, {Tensor::borrow(y, op.y(), device)});

  cudaMemcpyAsync(output.data(), y, sizeof output, cudaMemcpyDeviceToHost, stream);
  // Borrowed memory must live until the stream has finished with it.
  cudaStreamSynchronize(stream);
  cudaFree(x);
  cudaFree(y);
  cudaStreamDestroy(stream);
  std::cout << "maxima: " << output[0] << ' ' << output[1] << '\n';
} catch (const Unsupported& error) {
  std::cout << "skipped: " << error.what() << '\n';
}
