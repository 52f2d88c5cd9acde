#include "backends/cuda/aligned.hpp"

#include "core/src/ops/rules.hpp"

namespace tarn::cuda {
namespace {

void copy(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream), "copy");
}

void run_aligned(const std::function<void(const Buffers&)>& run, const Signature& types,
                 const Buffers& given) {
  auto* stream = native(given.stream);
  std::vector<std::shared_ptr<void>> copies;
  const auto aligned = [&](const void* buffer, const TensorType& type) {
    if (is_aligned(buffer)) return const_cast<void*>(buffer);
    void* own = nullptr;
    check(cudaMallocAsync(&own, type.bytes(), stream), "allocate");
    copies.emplace_back(own, [stream](void* memory) { cudaFreeAsync(memory, stream); });
    copy(own, buffer, type.bytes(), stream);
    return own;
  };
  Buffers buffers = given;
  for (std::size_t i = 0; i < types.inputs.size(); ++i)
    buffers.in[i] = aligned(given.in[i], types.inputs[i]);
  for (std::size_t i = 0; i < types.outputs.size(); ++i)
    buffers.out[i] = aligned(given.out[i], types.outputs[i]);
  run(buffers);
  for (std::size_t i = 0; i < types.outputs.size(); ++i) {
    if (buffers.out[i] != given.out[i])
      copy(given.out[i], buffers.out[i], types.outputs[i].bytes(), stream);
  }
}

}  // namespace

Kernel with_aligned_tensors(const Gpu& gpu, const Op& op, Kernel kernel) {
  kernel.run = [run = kernel.run, types = signature(op, kernel),
                index = gpu.index](const Buffers& buffers) {
    with_room(index, [&] { run_aligned(run, types, buffers); });
  };
  return kernel;
}

}  // namespace tarn::cuda
