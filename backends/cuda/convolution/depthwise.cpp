// Chooses strips for depthwise.cuh.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/convolution/convolution.hpp"
#include "backends/cuda/copy.hpp"
#include "backends/cuda/function.hpp"
#include "backends/cuda/fused/fused.hpp"
#include "core/src/scratch.hpp"

namespace tarn::cuda {
namespace {

using Pass = Convolution::Pass;

/// Past these, a thread has no registers for its weights, or the code grows too long.
constexpr int64_t most_taps = 81;
constexpr int64_t longest_span = 32;
/// More would leave too few threads to hide the loads.
constexpr int64_t most_registers = 176;

bool suits_depthwise(const Convolution& op) {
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
  Design(const Gpu& gpu, const Convolution& op)
      : op_(op),
        down_(op.axes[1]),
        across_(op.axes[2]),
        is_data_(op.pass == Pass::data),
        taps_(down_.kernel * across_.kernel),
        width_(std::gcd(op.groups, taps_ <= 9    ? 4
                                   : taps_ <= 25 ? 2
                                                 : 1)),
        strip_(best_strip()),
        segments_(ceil_div(op.groups / width_, 32)),
        team_(ceil_div(op.groups / width_, segments_)),
        threads_(op.pass == Pass::weight ? 128 - 128 % team_ : 128),
        resident_blocks_(gpu.multiprocessors * least_blocks()) {
    // Each piece reads the rows round it again, so there are only as many as fill the GPU.
    const int64_t whole_strips = op.batch * strips() * op.groups / width_;
    const int64_t pieces = ceil_div(resident_blocks_ * threads_, whole_strips);
    steps_ = ceil_div(all_steps(),
                      std::clamp<int64_t>(pieces, 1, ceil_div(all_steps(), 2 * down_.span())));
  }

  /// The kernel's Sizes.
  std::array<int, 8> sizes() const {
    const auto narrow = [](auto... values) { return std::array{static_cast<int>(values)...}; };
    return narrow(own(down_), own(across_), read(down_), read(across_), pieces(), strips(), steps_,
                  items());
  }

  /// How many partial sums the weight pass leaves.
  int64_t parts() const {
    const int64_t turns = ceil_div(items(), threads_ / team_);
    return ceil_div(turns, ceil_div(turns, ceil_div(resident_blocks_, segments_)));
  }

  Grid grid() const {
    return {op_.pass == Pass::weight ? parts() * segments_
                                     : ceil_div(items() * op_.groups / width_, threads_),
            static_cast<int>(threads_)};
  }

  Source source(bool has_bias) const {
    const auto window = [](const Axis& axis) {
      return fmt::format("{}, {}, {}, {}", axis.kernel, axis.stride, axis.dilation, axis.before);
    };
    return {"depthwise.cuh", "depthwise",
            fmt::format("{}#define ELEMENT {}\n#define DOWN {}\n#define ACROSS {}\n"
                        "constexpr bool is_data = {}, has_bias = {};\n"
                        "constexpr int channels = {}, width = {}, strip = {}, team = {}, threads = "
                        "{}, least_blocks = {};",
                        op_.pass == Pass::weight ? "#define GIVES_WEIGHT\n" : "",
                        to_string(op_.dtype), window(down_), window(across_), is_data_, has_bias,
                        op_.groups, width_, strip_, team_, threads_, least_blocks())};
  }

 private:
  int64_t own(const Axis& axis) const { return is_data_ ? axis.input : axis.output; }
  int64_t read(const Axis& axis) const { return is_data_ ? axis.output : axis.input; }
  int64_t all_steps() const {
    return is_data_ ? ceil_div(down_.input + down_.before % down_.stride, down_.stride)
                    : down_.output;
  }
  int64_t strips() const { return ceil_div(own(across_), strip_); }
  int64_t pieces() const { return ceil_div(all_steps(), steps_); }
  int64_t items() const { return op_.batch * pieces() * strips(); }

  /// The cells that one step reads.
  int64_t reads(int64_t strip) const {
    return is_data_ ? ceil_div(strip + across_.span() - 1, across_.stride)
                    : ((strip - 1) * across_.stride + across_.span()) * down_.stride;
  }

  /// About how many a thread needs: for the weights, the ring, two steps' cells and addresses.
  int64_t registers(int64_t strip) const {
    const int64_t ring = ceil_div(down_.span(), down_.stride) * (is_data_ ? down_.stride : 1);
    return (taps_ + ring * strip + reads(strip)) * width_ +
           reads(strip) * ceil_div(width_ * size_of(op_.dtype), 4) + 24;
  }
  int64_t least_blocks() const { return std::clamp<int64_t>(512 / registers(strip_), 2, 8); }

  /// The one with the fewest instructions for a whole row, among those that fit in registers.
  int64_t best_strip() const {
    const int64_t least = is_data_ ? across_.stride : 1;
    const auto cost = [&](int64_t strip) {
      return ceil_div(own(across_), strip) * (strip * (taps_ + 2) + 3 * reads(strip) + 8);
    };
    int64_t best = least;
    for (int64_t strip = least; strip <= 8 && registers(strip) <= most_registers; strip += least)
      best = cost(strip) < cost(best) ? strip : best;
    return best;
  }

  Convolution op_;
  Axis down_, across_;
  bool is_data_;
  int64_t taps_;
  /// The channels and the columns of a thread.
  int64_t width_, strip_;
  /// In the weight pass, a block's threads form teams that each have one segment of the channels.
  int64_t segments_, team_;
  int64_t threads_;
  int64_t resident_blocks_;
  int64_t steps_ = 1;
};

Kernel weight_kernel(const Gpu& gpu, const Convolution& op) {
  const Design design(gpu, op);
  const int64_t channels = op.groups;
  const int64_t taps = op.weight().shape.elements() / channels;
  const int64_t parts = design.parts();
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
  kernel.run = [=, grid = design.grid(), sizes = design.sizes()](const Buffers& buffers) {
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
  const Design design(gpu, op);
  const int64_t taps = op.weight().shape.elements() / op.groups;
  const LazyFunction function(gpu, design.source(has_bias));
  return {.name = "depthwise",
          .run =
              [function, grid = design.grid(), sizes = design.sizes()](const Buffers& buffers) {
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

Source depthwise_source(const Gpu& gpu, const Convolution& op, bool has_bias) {
  return Design(gpu, op).source(has_bias);
}

std::optional<Kernel> depthwise_kernel(const Gpu& gpu, const ConvolutionLayer& layer) {
  const Convolution& op = layer.convolution;
  if (!suits_depthwise(op)) return std::nullopt;
  ConvolutionLayer rest = layer;
  rest.bias = false;
  return with_aligned_tensors(gpu, as_op(layer),
                              op.pass == Pass::weight
                                  ? weight_kernel(gpu, op)
                                  : as_layer(gpu, rest, image_kernel(gpu, op, layer.bias)));
}

}  // namespace tarn::cuda
