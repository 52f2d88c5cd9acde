#include "backends/cuda/gather.hpp"

#include <fmt/format.h>

#include "backends/cuda/copy.hpp"
#include "backends/cuda/function.hpp"

namespace tarn::cuda {
namespace {

/// `Position` is an unsigned type that can count the elements.
template <class Position>
Kernel put_kernel(const Gpu& gpu, const Gather& op) {
  const std::string position = fmt::format("u{}", 8 * sizeof(Position));
  const Function claim(
      gpu, {"indexing.cuh", fmt::format("claim<{}, {}>", position, op.index_per_element)});
  const Function put(gpu, {"indexing.cuh",
                           fmt::format("put_claimed<{}, u{}>", position, 8 * size_of(op.x.dtype))});
  const TensorType claims{op.x.shape, sizeof(Position) == 4 ? DType::i32 : DType::i64};
  const auto run =
      [=, zero = kernel_for(gpu, Fill{claims}), values = Position(op.y().shape.elements()),
       cells = Position(op.x.shape.elements()), length = Position(op.length()),
       count = Position(op.count), inner = Position(op.inner())](const Buffers& buffers) {
        zero.run({.out = {buffers.scratch}, .stream = buffers.stream});
        if (values > 0) {
          claim.launch(Grid::over(values), buffers.stream, buffers.in[1], buffers.scratch, values,
                       length, count, inner);
        }
        put.launch(Grid::over(cells), buffers.stream, buffers.in[0], buffers.scratch,
                   buffers.out[0], cells, length, count, inner);
      };
  return {.name = "put", .run = run, .scratch_bytes = claims.bytes()};
}

}  // namespace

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

Kernel kernel_for(const Gpu& gpu, const Put& op) {
  const Gather& gather = op.inverse;
  const bool is_small =
      std::max(gather.x.shape.elements(), gather.y().shape.elements()) < int64_t{1} << 31;
  return is_small ? put_kernel<std::uint32_t>(gpu, gather) : put_kernel<std::uint64_t>(gpu, gather);
}

}  // namespace tarn::cuda
