// Tensor cores are slow on a picture's few channels. So each block of pixels moves into the
// channels, and the convolution runs with a smaller window at a stride of 1. A block is as high as
// the stride, and as wide as several strides, whose results lie side by side in channels-last
// anyway.

#include <fmt/format.h>

#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/copy.hpp"
#include "backends/cuda/function.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using Pass = Convolution::Pass;

constexpr int64_t most_channels = 4;
constexpr int64_t most_folded_channels = 64;
/// Of 16 bytes.
constexpr int64_t vector_width = 8;

bool suits_folding(const Convolution& op) {
  const Axis& down = op.axes[1];
  const Axis& across = op.axes[2];
  const auto folds = [](const Axis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.kernel;
  };
  return size_of(op.dtype) == 2 && op.format == MemoryFormat::channels_last && op.rank == 2 &&
         op.pass != Pass::data && op.groups == 1 && op.in_channels <= most_channels &&
         down.stride * across.stride > 1 && folds(down) && folds(across);
}

class Folding {
 public:
  explicit Folding(const Convolution& op) : op_(op), folded_(op) {
    const int64_t channels = op.in_channels * op.axes[1].stride * op.axes[2].stride;
    while (channels * pixels_ * 2 <= most_folded_channels && op.axes[2].output % (pixels_ * 2) == 0)
      pixels_ *= 2;
    folded_.in_channels = round_up(channels * pixels_, vector_width);
    folded_.out_channels *= pixels_;
    for (const auto& [i, count] : {std::pair(1, int64_t{1}), {2, pixels_}}) {
      const Axis& axis = op.axes.at(i);
      const int64_t kernel = ceil_div(axis.kernel + (count - 1) * axis.stride, count * axis.stride);
      folded_.axes.at(i) =
          Axis::sliding({.input = axis.output / count + kernel - 1, .kernel = kernel});
    }
  }

  const Convolution& folded() const { return folded_; }

  /// Each of these copies from `in[0]` to `out[0]`.
  using Mover = std::function<void(const Buffers&)>;
  Mover of_x(const Gpu& gpu) const {
    return mover(gpu, "fold<", op_.x(), folded_.x(), op_.axes[1].before, op_.axes[2].before);
  }
  Mover of_weight(const Gpu& gpu) const {
    return mover(gpu, "fold<", op_.weight(), folded_.weight());
  }
  Mover of_gradient(const Gpu& gpu) const {
    return mover(gpu, fmt::format("unfold<{}, ", to_string(op_.dtype)), op_.weight(),
                 folded_.weight());
  }
  Mover of_bias(const Gpu& gpu) const {
    return kernel_for(gpu, Copy{{pixels_, op_.out_channels},
                                {0, 1},
                                {op_.out_channels, 1},
                                op_.dtype,
                                op_.dtype})
        .run;
  }

 private:
  Mover mover(const Gpu& gpu, const std::string& kernel, const TensorType& plain,
              const TensorType& folded, int64_t top = 0, int64_t left = 0) const {
    const Function function(
        gpu, {"fold.cuh", fmt::format("{}{}, {}, {}>", kernel, op_.in_channels, op_.axes[1].stride,
                                      op_.axes[2].stride * pixels_)});
    const Shape strides = plain.strides();
    const int64_t items = kernel.starts_with("fold") ? folded.shape.elements() / vector_width
                                                     : plain.shape.elements();
    // The kernels' Geometry.
    const std::array geometry{items,          folded.shape[0],    folded.shape[2], folded.shape[3],
                              plain.shape[0], plain.shape[2],     plain.shape[3],  top,
                              left,           op_.axes[2].stride, strides[0],      strides[1],
                              strides[2],     strides[3]};
    return [=](const Buffers& buffers) {
      function.launch(Grid{ceil_div(items, 256)}, buffers.stream, buffers.in[0], buffers.out[0],
                      geometry);
    };
  }

  Convolution op_;
  Convolution folded_;
  /// How many results along a row become one.
  int64_t pixels_ = 1;
};

/// Gives the kernel that input folded, in its scratch.
void fold_input(Kernel& kernel, int input, int64_t bytes, const Folding::Mover& fold) {
  kernel.run = [=, run = kernel.run,
                at = append_scratch(kernel.scratch_bytes, bytes)](Buffers buffers) {
    void* folded = advanced(buffers.scratch, at);
    fold({{std::exchange(buffers.in.at(input), folded)}, {folded}, nullptr, buffers.stream});
    run(buffers);
  };
}

}  // namespace

std::optional<Kernel> folded_kernel(const Site& site, const ConvolutionLayer& layer) {
  const Convolution& op = layer.convolution;
  if (!suits_folding(op)) return std::nullopt;
  const Folding folding(op);
  const Convolution& folded = folding.folded();
  const Prepared prepared =
      cudnn_convolution(site, {folded, layer.bias, layer.accumulate, layer.activation});
  if (std::holds_alternative<Declined>(prepared)) return std::nullopt;
  Kernel kernel = std::get<Kernel>(prepared);
  kernel.weight_format = MemoryFormat::channels_first;
  fold_input(kernel, op.pass == Pass::weight ? 1 : 0, folded.x().bytes(), folding.of_x(site.gpu));
  if (layer.bias && folded.out_channels > op.out_channels)
    fold_input(kernel, 2, folded.out_channels * size_of(op.dtype), folding.of_bias(site.gpu));
  if (op.pass == Pass::forward) {
    kernel.pack = folding.of_weight(site.gpu);
    kernel.packed_bytes = folded.weight().bytes();
    return kernel;
  }
  kernel.run = [run = kernel.run,
                at = append_scratch(kernel.scratch_bytes, folded.weight().bytes()),
                unfold = folding.of_gradient(site.gpu)](const Buffers& buffers) {
    void* gradient = advanced(buffers.scratch, at);
    run({buffers.in, {gradient}, buffers.scratch, buffers.stream});
    unfold({{gradient}, buffers.out, nullptr, buffers.stream});
  };
  return kernel;
}

}  // namespace tarn::cuda
