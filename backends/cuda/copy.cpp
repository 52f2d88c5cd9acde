#include "backends/cuda/copy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "backends/cuda/function.hpp"
#include "backends/cuda/fused/fused.hpp"
#include "backends/cuda/kernels/copy_axes.cuh"
#include "core/src/ops/fused.hpp"

namespace tarn::cuda {
namespace {

using Axes = std::vector<CopyAxes::Axis>;

constexpr int64_t shortest_transposed = 8;

/// Moves the axis along which x is compact to the second last place, if transposing pays.
bool order_for_transposing(Axes& axes) {
  const auto compact =
      std::ranges::find_if(axes, [](const auto& axis) { return std::abs(axis.x_stride) == 1; });
  if (compact >= axes.end() - 1) return false;
  if (std::min(compact->extent, axes.back().extent) < shortest_transposed) return false;
  std::iter_swap(compact, axes.end() - 2);
  return true;
}

/// The kernel has a block for each.
int64_t count_squares(const CopyAxes& layout) {
  int64_t items = 1;
  for (int i = 0; i < layout.count; ++i) {
    const bool in_square = i >= layout.count - 2;
    items *= ceil_div(layout.axes[i].extent, in_square ? transposed_side : 1);
  }
  return items;
}

/// Calls `visit` with the offsets in x and y of every position in `axes`.
void for_each_position(std::span<const CopyAxes::Axis> axes, int64_t x, int64_t y,
                       const auto& visit) {
  if (axes.empty()) return visit(x, y);
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    for_each_position(axes.subspan(1), x + i * axes[0].x_stride, y + i * axes[0].y_stride, visit);
  }
}

Kernel plain_copy(const Gpu& gpu, int64_t bytes) {
  return {.name = "memcpy", .run = [index = gpu.index, bytes](const Buffers& buffers) {
            const CurrentGpu current(index);
            check(cudaMemcpyAsync(buffers.out[0], buffers.in[0], bytes, cudaMemcpyDeviceToDevice,
                                  native(buffers.stream)),
                  "copy");
          }};
}

}  // namespace

Kernel kernel_for(const Gpu& gpu, const Fill& op) {
  const Function fill(gpu, {"copy.cuh", fmt::format("fill<{}>", to_string(op.y.dtype))});
  const int64_t count = op.y.shape.elements();
  return {.name = "fill", .run = [fill, count, value = op.value](const Buffers& buffers) {
            fill.launch(Grid::over(ceil_div(count, 4)), buffers.stream, buffers.out[0], count,
                        value);
          }};
}

Kernel kernel_for(const Gpu& gpu, const Copy& op) {
  const Copy copy = op.simplified();
  if (copy.x_dtype == copy.y_dtype && copy.x_strides == Shape{1} && copy.y_strides == Shape{1}) {
    return plain_copy(gpu, copy.shape[0] * size_of(copy.x_dtype));
  }
  Axes axes;
  for (int i = 0; i < copy.shape.rank(); ++i) {
    axes.push_back({copy.shape[i], copy.x_strides[i], copy.y_strides[i]});
  }
  if (!order_for_transposing(axes)) return std::get<Kernel>(kernel_for(gpu, as_fused(copy)));

  // A launch takes the innermost axes, and the host walks over any that remain.
  CopyAxes layout{.axes = {}, .count = std::min(copy.shape.rank(), CopyAxes::most)};
  std::copy(axes.end() - layout.count, axes.end(), layout.axes);
  axes.resize(axes.size() - layout.count);

  const Grid grid{count_squares(layout), transposing_threads};
  if (grid.blocks > Grid::most_blocks) return std::get<Kernel>(kernel_for(gpu, as_fused(copy)));
  const Function function(gpu, {"copy.cuh", fmt::format("transpose<{}, {}>", to_string(op.x_dtype),
                                                        to_string(op.y_dtype))});
  const int64_t x_size = size_of(op.x_dtype);
  const int64_t y_size = size_of(op.y_dtype);
  return {.name = "transpose", .run = [=](const Buffers& buffers) {
            for_each_position(axes, 0, 0, [&](int64_t x, int64_t y) {
              function.launch(grid, buffers.stream,
                              static_cast<const std::byte*>(buffers.in[0]) + x * x_size,
                              static_cast<std::byte*>(buffers.out[0]) + y * y_size, layout);
            });
          }};
}

}  // namespace tarn::cuda
