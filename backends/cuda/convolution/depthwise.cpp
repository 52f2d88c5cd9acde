// Chooses tiles for depthwise.cuh.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/copy.hpp"
#include "backends/cuda/function.hpp"
#include "backends/cuda/fused/design.hpp"
#include "backends/cuda/fused/fused.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using Pass = Convolution::Pass;
using fused::knob;

/// Past these, a thread has no registers for its weights, or the code grows too long.
constexpr int64_t most_taps = 81;
constexpr int64_t longest_span = 32;

bool suits(const Convolution& op) {
  const auto is_small = [](const Axis& axis) {
    return axis.stride <= 4 && std::max({axis.span(), axis.before, axis.after}) <= longest_span;
  };
  return op.format == MemoryFormat::channels_last && op.rank <= 2 && op.dtype != DType::f64 &&
         op.groups > 1 && op.groups == op.in_channels && op.groups == op.out_channels &&
         op.axes[1].kernel * op.axes[2].kernel <= most_taps &&
         std::ranges::all_of(op.axes, is_small) &&
         std::max(op.x().shape.elements(), op.y().shape.elements()) < int64_t{1} << 30;
}

class Design {
 public:
  explicit Design(const Convolution& op)
      : op_(op),
        taps_(op.axes[1].kernel * op.axes[2].kernel),
        width_(std::gcd(op.groups, taps_ <= 9    ? knob("K_DW_WIDTH", 4)
                                   : taps_ <= 49 ? 2
                                                 : 1)),
        segments_(ceil_div(op.groups / width_, 32)),
        team_(ceil_div(op.groups / width_, segments_)) {
    choose_tile();
    if (op.pass == Pass::weight) threads_ -= threads_ % team_;
  }

  /// The kernel's Sizes.
  std::array<int, 7> sizes() const {
    const Axis& down = op_.axes[1];
    const Axis& across = op_.axes[2];
    const auto narrow = [](auto... values) { return std::array{static_cast<int>(values)...}; };
    return narrow(own(down), own(across), read(down), read(across), ceil_div(own(down), tile_[0]),
                  ceil_div(own(across), tile_[1]), tiles());
  }

  /// How many partial sums the weight pass leaves.
  int64_t parts(const Gpu& gpu) const {
    return std::clamp<int64_t>(
        gpu.multiprocessors * least_blocks() * knob("K_DW_WAVES", 1) / segments_, 1,
        ceil_div(tiles(), threads_ / team_));
  }

  Grid grid(const Gpu& gpu) const {
    return {op_.pass == Pass::weight ? parts(gpu) * segments_
                                     : ceil_div(tiles() * op_.groups / width_, threads_),
            static_cast<int>(threads_)};
  }

  Source source(bool has_bias) const {
    const auto window = [&](int i) {
      const Axis& axis = op_.axes[i + 1];
      return fmt::format("{}, {}, {}, {}, {}", axis.kernel, axis.stride, axis.dilation, axis.before,
                         tile_.at(i));
    };
    return {
        "depthwise.cuh", "depthwise",
        fmt::format(
            "{}#define ELEMENT {}\n#define DOWN {}\n#define ACROSS {}\n"
            "constexpr bool is_data = {}, has_bias = {};\n"
            "constexpr int channels = {}, width = {}, team = {}, threads = {}, least_blocks = {};",
            op_.pass == Pass::weight ? "#define GIVES_WEIGHT\n" : "", to_string(op_.dtype),
            window(0), window(1), op_.pass == Pass::data, has_bias, op_.groups, width_, team_,
            threads_, least_blocks())};
  }

 private:
  int64_t own(const Axis& axis) const { return op_.pass == Pass::data ? axis.input : axis.output; }
  int64_t read(const Axis& axis) const { return op_.pass == Pass::data ? axis.output : axis.input; }
  int64_t tiles() const {
    return op_.batch * ceil_div(own(op_.axes[1]), tile_[0]) * ceil_div(own(op_.axes[2]), tile_[1]);
  }

  /// As many as leave each thread the registers for its weights, its tile and its loads.
  int64_t least_blocks() const {
    return std::clamp<int64_t>(
        512 / ((taps_ + tile_[0] * tile_[1]) * width_ + knob("K_DW_SPARE", 56)), 2, 8);
  }

  /// The one with the fewest instructions for a whole image, among those that fit in registers.
  void choose_tile() {
    const bool is_data = op_.pass == Pass::data;
    const auto reads = [&](const Axis& axis, int64_t tile) {
      return is_data ? ceil_div(tile + axis.span() - 1, axis.stride)
                     : (tile - 1) * axis.stride + axis.span();
    };
    const Axis& down = op_.axes[1];
    const Axis& across = op_.axes[2];
    const std::array<int64_t, 2> least{is_data ? down.stride : 1, is_data ? across.stride : 1};
    tile_ = least;
    int64_t lowest = INT64_MAX;
    for (int64_t rows = least[0]; rows <= 8; rows += least[0]) {
      for (int64_t columns = least[1]; columns <= 8; columns += least[1]) {
        const int64_t loads = reads(down, rows) * reads(across, columns);
        if (rows * columns * width_ > knob("K_DW_TILE", 64) ||
            loads * width_ > knob("K_DW_LOADS", 288))
          continue;
        const int64_t cost = ceil_div(own(down), rows) * ceil_div(own(across), columns) *
                             (rows * columns * (taps_ + 2) + 4 * loads + 2 * taps_);
        if (cost < lowest) std::tie(lowest, tile_) = std::pair(cost, std::array{rows, columns});
      }
    }
  }

  Convolution op_;
  int64_t taps_;
  /// The channels of a thread.
  int64_t width_;
  int64_t segments_;
  int64_t team_;
  std::array<int64_t, 2> tile_{};
  int64_t threads_ = 128;
};

Kernel weight_kernel(const Gpu& gpu, const Convolution& op) {
  const Design design(op);
  const int64_t channels = op.groups;
  const int64_t taps = op.weight().shape.elements() / channels;
  const int64_t parts = design.parts(gpu);
  const Fused sum{
      {parts, taps, channels},
      parts > 1 ? 1U : 0U,
      {{DType::f32, {taps * channels, channels, 1}}},
      {{op.dtype, {0, 1, taps}}},
      {},
      {{Opcode::load, DType::f32}, {Opcode::sum, DType::f32}, {Opcode::store, op.dtype, {1}}}};
  const Kernel merge = std::get<Kernel>(kernel_for(gpu, sum));
  const LazyFunction function(gpu, design.source(false));
  Kernel kernel{"depthwise", {}, merge.scratch_bytes};
  const int64_t partial_at =
      append_scratch(kernel.scratch_bytes, sum.domain.elements() * size_of(DType::f32));
  kernel.run = [=, grid = design.grid(gpu), sizes = design.sizes()](const Buffers& buffers) {
    void* partial = advanced(buffers.scratch, partial_at);
    function.get().launch(grid, buffers.stream, buffers.in[0], buffers.in[1], partial, sizes);
    merge.run({{partial}, buffers.out, buffers.scratch, buffers.stream});
  };
  kernel.warm_up = [=] {
    function.get();
    merge.warm_up();
  };
  return kernel;
}

Kernel image_kernel(const Gpu& gpu, const Convolution& op, bool has_bias) {
  const Design design(op);
  const int64_t taps = op.weight().shape.elements() / op.groups;
  const LazyFunction function(gpu, design.source(has_bias));
  return {.name = "depthwise",
          .run =
              [function, grid = design.grid(gpu), sizes = design.sizes()](const Buffers& buffers) {
                function.get().launch(grid, buffers.stream, buffers.in[0], buffers.in[1],
                                      buffers.in[2], buffers.out[0], sizes);
              },
          .pack = kernel_for(gpu,
                             Copy{{taps, op.groups}, {1, taps}, {op.groups, 1}, op.dtype, op.dtype})
                      .run,
          .packed_bytes = op.weight().bytes(),
          .warm_up = [function] { function.get(); }};
}

}  // namespace

Source depthwise_source(const Convolution& op, bool has_bias) {
  return Design(op).source(has_bias);
}

std::optional<Kernel> depthwise_kernel(const Gpu& gpu, const ConvolutionLayer& layer) {
  const Convolution& op = layer.convolution;
  if (!suits(op) || knob("K_NO_DW", 0)) return std::nullopt;
  ConvolutionLayer rest = layer;
  rest.bias = false;
  return with_aligned_tensors(gpu, as_op(layer),
                              op.pass == Pass::weight
                                  ? weight_kernel(gpu, op)
                                  : as_layer(gpu, rest, image_kernel(gpu, op, layer.bias)));
}

}  // namespace tarn::cuda
