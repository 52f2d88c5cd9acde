#include "backends/cuda/gather.hpp"

#include <fmt/format.h>

#include "backends/cuda/copy.hpp"
#include "backends/cuda/function.hpp"

namespace tarn::cuda {

Kernel kernel_for(const Gpu& gpu, const Gather& op) {
  const Function function(
      gpu, {"indexing.cuh",
            fmt::format("gather<u{}, {}>", 8 * size_of(op.x.dtype), op.index_per_element)});
  return {"gather", [function, elements = op.y().shape.elements(), length = op.length(),
                     count = op.count, inner = op.inner()](const Buffers& buffers) {
            function.launch(Grid::over(elements), buffers.stream, buffers.in[0], buffers.in[1],
                            buffers.out[0], elements, length, count, inner);
          }};
}

Kernel kernel_for(const Gpu& gpu, const ScatterAdd& op) {
  const Gather& forward = op.forward;
  const Function function(
      gpu, {"indexing.cuh", fmt::format("scatter_add<{}, {}>", to_string(forward.x.dtype),
                                        forward.index_per_element)});
  const int64_t lines = forward.outer() * forward.inner();
  const int64_t bands =
      std::clamp<int64_t>(gpu.multiprocessors * int64_t{2048} / lines, 1, forward.length());
  return {"scatter_add", [=, zero = kernel_for(gpu, Fill{forward.x}), length = forward.length(),
                          count = forward.count, inner = forward.inner()](const Buffers& buffers) {
            zero.run(buffers);
            function.launch(Grid::over(lines * bands), buffers.stream, buffers.in[0], buffers.in[1],
                            buffers.out[0], lines * bands, length, count, inner, bands);
          }};
}

}  // namespace tarn::cuda
