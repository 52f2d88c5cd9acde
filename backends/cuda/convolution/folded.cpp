// Tensor cores are slow on a picture's few channels. A convolution with a stride can move each
// block of pixels into the channels, and then run with a smaller window at a stride of 1.

#include <fmt/format.h>

#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/function.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using Pass = Convolution::Pass;

constexpr int64_t most_channels = 4;
/// Of 16 bytes.
constexpr int64_t vector_width = 8;

bool suits(const Convolution& op) {
  const Axis& down = op.axes[1];
  const Axis& across = op.axes[2];
  const auto folds = [](const Axis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.kernel;
  };
  return size_of(op.dtype) == 2 && op.format == MemoryFormat::channels_last && op.rank == 2 &&
         op.pass != Pass::data && op.groups == 1 && op.in_channels <= most_channels &&
         down.stride * across.stride > 1 && folds(down) && folds(across);
}

Convolution folded(Convolution op) {
  for (Axis& axis : op.spatial_axes()) {
    op.in_channels *= axis.stride;
    const int64_t kernel = ceil_div(axis.kernel, axis.stride);
    axis = Axis::sliding({.input = axis.output + kernel - 1, .kernel = kernel});
  }
  op.in_channels = round_up(op.in_channels, vector_width);
  return op;
}

/// Moves the cells of x or of a weight into their folded form, or back.
class Folding {
 public:
  Folding(const Gpu& gpu, const Convolution& op, bool of_weight, bool unfolds)
      : function_(gpu, {"fold.cuh", fmt::format("fold<{}, {}, {}, {}>", op.in_channels,
                                                op.axes[1].stride, op.axes[2].stride, unfolds)}) {
    const TensorType plain = of_weight ? op.weight() : op.x();
    const Shape shape = (of_weight ? folded(op).weight() : folded(op).x()).shape;
    const Shape strides = plain.strides();
    geometry_ = {shape.elements() / vector_width,
                 shape[2],
                 shape[3],
                 plain.shape[2],
                 plain.shape[3],
                 of_weight ? 0 : op.axes[1].before,
                 of_weight ? 0 : op.axes[2].before,
                 strides[0],
                 strides[1],
                 strides[2],
                 strides[3]};
  }

  void operator()(const void* plain, const void* in_blocks, Stream stream) const {
    function_.launch(Grid{ceil_div(geometry_[0], 256)}, stream, plain, in_blocks, geometry_);
  }

 private:
  Function function_;
  /// The kernel's Geometry.
  std::array<int64_t, 11> geometry_;
};

}  // namespace

std::optional<Kernel> folded_kernel(const Site& site, const ConvolutionLayer& layer) {
  const Convolution& op = layer.convolution;
  if (!suits(op) || std::getenv("K_NO_FOLD")) return std::nullopt;
  ConvolutionLayer inner = layer;
  inner.convolution = folded(op);
  const Prepared prepared = cudnn_convolution(site, inner);
  if (std::holds_alternative<Declined>(prepared)) return std::nullopt;
  Kernel kernel = std::get<Kernel>(prepared);
  kernel.weight_format = MemoryFormat::channels_first;

  const bool gives_weight = op.pass == Pass::weight;
  const Folding of_x(site.gpu, op, false, false);
  const Folding of_weight(site.gpu, op, true, gives_weight);
  const int64_t weight_bytes = inner.convolution.weight().bytes();
  const int64_t x_at = append_scratch(kernel.scratch_bytes, inner.convolution.x().bytes());
  const int64_t weight_at = append_scratch(kernel.scratch_bytes, gives_weight ? weight_bytes : 0);
  kernel.run = [=, convolve = kernel.run](const Buffers& buffers) {
    Buffers own = buffers;
    const int x = gives_weight ? 1 : 0;
    own.in.at(x) = advanced(buffers.scratch, x_at);
    if (gives_weight) own.out[0] = advanced(buffers.scratch, weight_at);
    of_x(buffers.in.at(x), own.in.at(x), buffers.stream);
    convolve(own);
    if (gives_weight) of_weight(buffers.out[0], own.out[0], buffers.stream);
  };
  if (gives_weight) return kernel;
  kernel.pack = [of_weight](const Buffers& buffers) {
    of_weight(buffers.in[0], buffers.out[0], buffers.stream);
  };
  kernel.packed_bytes = weight_bytes;
  return kernel;
}

}  // namespace tarn::cuda
