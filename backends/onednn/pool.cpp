// Pooling in chunks that fit the cache. Channels-first planes are reordered into vector-wide blocks
// and back, because oneDNN has no fast kernel for them as they lie.

#include <algorithm>

#include "backends/onednn/kernels.hpp"
#include "backends/onednn/pool_passes.hpp"
#include "backends/onednn/primitive.hpp"
#include "backends/onednn/ranks.hpp"

namespace tarn::onednn {
namespace {

constexpr int64_t chunk_elements = int64_t{1} << 19;
/// Past this, one f32 running sum drifts far from the bound in docs/pooling.md.
constexpr int64_t longest_sliding_sum = 4096;

/// The primitives for a number of items: planes that act as channels, or images.
struct Chunk {
  std::vector<Primitive> passes;
  /// Into and out of the blocked layout, in the direction of the run.
  Primitive enter, leave;
  int64_t largest_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t saved_bytes = 0;
};

class Pooler {
 public:
  Pooler(const Pool& op, std::vector<PoolPass> passes, bool backward)
      : op_(op),
        passes_(std::move(passes)),
        corrections_(divisor_corrections(op.pooling, passes_)),
        x_item_(op.pooling.input_cells() * op.inner()),
        y_item_(op.pooling.output_cells() * op.inner()) {
    const int64_t largest = std::max(x_item_, y_item_);
    planes_as_channels_ = op.inner() == 1 && op.outer() > 2 && largest <= 8 * chunk_elements;
    // Channels-last, oneDNN's backward pass adds in an order that follows the thread count.
    blocked_ =
        planes_as_channels_ || (op.inner() > 1 && (backward || op.winners == Winners::saved));
    const int64_t step = planes_as_channels_ ? 2 * vector_lanes() : 1;
    items_ = std::min(op.outer(), round_up(ceil_div(chunk_elements, largest), step));
    full_ = make_chunk(items_, backward);
    last_ = make_chunk((op.outer() - 1) % items_ + 1, backward);
    has_empty_windows_ = std::ranges::any_of(op.pooling.axes, has_empty_window);
  }

  std::string name() const { return (blocked_ ? "blocked " : "") + full_.passes[0].name(); }
  int64_t largest_bytes() const { return std::max(full_.largest_bytes, last_.largest_bytes); }
  /// Two buffers to pass between, two more for ranks or gradients, and the primitives' own.
  int64_t scratch_bytes() const {
    return 4 * largest_bytes() + std::max(full_.scratch_bytes, last_.scratch_bytes);
  }
  int64_t saved_bytes() const {
    return (op_.outer() - 1) / items_ * full_.saved_bytes + last_.saved_bytes;
  }

  void forward(const Buffers& buffers) const {
    each_chunk([&](const Chunk& chunk, int64_t first, int64_t items) {
      std::span x(static_cast<const float*>(buffers.in[0]) + first * x_item_, items * x_item_);
      const std::span y(static_cast<float*>(buffers.out[0]) + first * y_item_, items * y_item_);
      std::span<const float> distinct;
      if (op_.pooling.kind == PoolKind::max && (has_empty_windows_ || needs_ranks(x))) {
        const std::span ranks(buffer(buffers, 2), x.size());
        distinct = to_ranks(x, ranks, {buffer(buffers, 3), x.size()});
        x = ranks;
      }
      run(chunk, {DNNL_ARG_SRC, x.data()}, {DNNL_ARG_DST, y.data()}, saved(buffers.out[1], first),
          buffers);
      if (!distinct.empty()) from_ranks(y, distinct);
      if (!corrections_.empty()) correct(y, y.data());
    });
  }

  void backward(const Buffers& buffers, float factor) const {
    each_chunk([&](const Chunk& chunk, int64_t first, int64_t items) {
      const float* dy = static_cast<const float*>(buffers.in[0]) + first * y_item_;
      float* dx = static_cast<float*>(buffers.out[0]) + first * x_item_;
      if (!corrections_.empty()) {
        correct({dy, static_cast<std::size_t>(items * y_item_)}, buffer(buffers, 2));
        dy = buffer(buffers, 2);
      }
      float* gradient = factor == 0 ? dx : buffer(buffers, 3);
      run(chunk, {DNNL_ARG_DIFF_DST, dy}, {DNNL_ARG_DIFF_SRC, gradient},
          saved(buffers.in[1], first), buffers);
      for (int64_t i = 0; factor != 0 && i < items * x_item_; ++i)
        dx[i] = factor * dx[i] + gradient[i];
    });
  }

 private:
  Chunk make_chunk(int64_t items, bool backward) const {
    const std::size_t rank = op_.pooling.rank == 3 ? 3 : 2;
    const auto layout = [&](const PoolPass& pass, int64_t Axis::* extent, bool blocked) {
      Dims dims = planes_as_channels_ ? Dims{1, items} : Dims{items, op_.inner()};
      for (const Axis& axis : std::span(pass).last(rank)) dims.push_back(axis.*extent);
      const auto format =
          planes_as_channels_ ? MemoryFormat::channels_first : MemoryFormat::channels_last;
      return layout_of(dims, DType::f32, blocked ? blocked_tag(rank) : tag_of(format, rank));
    };
    const auto algorithm = op_.pooling.kind == PoolKind::max
                               ? dnnl::algorithm::pooling_max
                               : dnnl::algorithm::pooling_avg_include_padding;
    const auto purpose = backward || op_.winners == Winners::saved
                             ? dnnl::prop_kind::forward_training
                             : dnnl::prop_kind::forward_inference;

    Chunk chunk;
    for (const PoolPass& pass : passes_) {
      const Layout x = layout(pass, &Axis::input, blocked_);
      const Layout y = layout(pass, &Axis::output, blocked_);
      const Windows w{std::span(pass).last(rank)};
      const auto forward = [=] {
        return describe<PoolingForward>(shareable(), purpose, algorithm, x, y, w.strides, w.kernel,
                                        w.gaps, w.before, w.after);
      };
      const auto gradient = [=] {
        return describe_backward<PoolingBackward>(shareable(), forward(), algorithm, x, y,
                                                  w.strides, w.kernel, w.gaps, w.before, w.after);
      };
      chunk.passes.push_back(backward ? Primitive(gradient) : Primitive(forward));
      chunk.largest_bytes = std::max(
          chunk.largest_bytes,
          round_up(static_cast<int64_t>(std::max(x.get_size(), y.get_size())), scratch_alignment));
      chunk.scratch_bytes = std::max(chunk.scratch_bytes, chunk.passes.back().scratch_bytes());
      chunk.saved_bytes =
          round_up(chunk.passes.back().bytes(DNNL_ARG_WORKSPACE), scratch_alignment);
    }
    if (backward) std::ranges::reverse(chunk.passes);
    if (blocked_) {
      const auto end = [&](bool input, bool blocked) {
        return input ? layout(passes_.front(), &Axis::input, blocked)
                     : layout(passes_.back(), &Axis::output, blocked);
      };
      chunk.enter = Primitive::reorder(end(!backward, false), end(!backward, true));
      chunk.leave = Primitive::reorder(end(backward, true), end(backward, false));
      chunk.scratch_bytes =
          std::max({chunk.scratch_bytes, chunk.enter.scratch_bytes(), chunk.leave.scratch_bytes()});
    }
    return chunk;
  }

  void each_chunk(auto work) const {
    for (int64_t first = 0; first < op_.outer(); first += items_) {
      const int64_t items = std::min(items_, op_.outer() - first);
      work(items == items_ ? full_ : last_, first, items);
    }
  }

  void run(const Chunk& chunk, Primitive::Argument from, Primitive::Argument to,
           const void* workspace, const Buffers& buffers) const {
    void* scratch = buffer(buffers, 4);
    if (blocked_) {
      chunk.enter({{DNNL_ARG_FROM, from.data}, {DNNL_ARG_TO, buffer(buffers, 1)}}, scratch);
      from.data = buffer(buffers, 1);
    }
    for (std::size_t i = 0; i < chunk.passes.size(); ++i) {
      const void* target = !blocked_ && i + 1 == chunk.passes.size()
                               ? to.data
                               : buffer(buffers, static_cast<int>(i % 2));
      chunk.passes[i]({from, {to.role, target}, {DNNL_ARG_WORKSPACE, workspace}}, scratch);
      from.data = target;
    }
    if (blocked_) chunk.leave({{DNNL_ARG_FROM, from.data}, {DNNL_ARG_TO, to.data}}, scratch);
  }

  void correct(std::span<const float> values, float* corrected) const {
    const int64_t inner = op_.inner();
    for (const float* value = values.data(); value != values.data() + values.size();) {
      for (const float factor : corrections_) {
        for (int64_t i = 0; i < inner; ++i) *corrected++ = *value++ * factor;
      }
    }
  }

  float* buffer(const Buffers& buffers, int which) const {
    return static_cast<float*>(buffers.scratch) + which * largest_bytes() / size_of(DType::f32);
  }

  const void* saved(const void* all, int64_t first) const {
    return full_.saved_bytes == 0
               ? nullptr
               : static_cast<const std::byte*>(all) + first / items_ * full_.saved_bytes;
  }

  Pool op_;
  std::vector<PoolPass> passes_;
  std::vector<float> corrections_;
  int64_t x_item_;
  int64_t y_item_;
  bool planes_as_channels_ = false;
  bool blocked_ = false;
  bool has_empty_windows_ = false;
  int64_t items_ = 0;
  Chunk full_, last_;
};

std::optional<Declined> objection(const Pool& op, const std::vector<PoolPass>& passes) {
  const Pooling& pooling = op.pooling;
  if (op.x.dtype != DType::f32) return only_f32;
  if (pooling.kind == PoolKind::lp) return Declined{"it has no Lp pooling"};
  if (std::ranges::any_of(pooling.axes, &Axis::adaptive))
    return Declined{"it has no uneven adaptive bins"};
  if (op.winners != Winners::none && op.winners != Winners::saved)
    return Declined{"its record of the winners is opaque, so it has no indices"};
  if (std::max(pooling.input_cells(), pooling.output_cells()) * op.inner() >=
      most_call_bytes / size_of(DType::f32))
    return too_large;
  for (const PoolPass& pass : passes) {
    for (const Axis& axis : pass) {
      // It visits every tap, padding or not.
      if (axis.kernel > 2 * axis.input + 512 || !fits_32_bits(axis)) {
        return Declined{
            "its time and offsets follow the whole window, and this one is nearly all padding"};
      }
      if (pooling.kind == PoolKind::average &&
          std::min(axis.kernel, axis.input) > longest_sliding_sum) {
        return Declined{"its running sum is too inexact for a sliding window this long"};
      }
    }
  }
  return std::nullopt;
}

Prepared prepare_pass(const Pool& op, std::optional<float> factor) {
  std::vector<PoolPass> passes = passes_for(op.pooling);
  if (std::optional<Declined> declined = objection(op, passes)) return *declined;
  const auto pooler = std::make_shared<const Pooler>(op, std::move(passes), factor.has_value());
  if (pooler->largest_bytes() >= most_call_bytes) return too_large;
  return Kernel{.name = pooler->name(),
                .run =
                    [=](const Buffers& buffers) {
                      factor ? pooler->backward(buffers, *factor) : pooler->forward(buffers);
                    },
                .scratch_bytes = pooler->scratch_bytes(),
                .saved_bytes = pooler->saved_bytes()};
}

}  // namespace

Prepared prepare(const Pool& op) { return prepare_pass(op, std::nullopt); }

Prepared prepare(const PoolBackward& op) {
  return prepare_pass(op.forward, static_cast<float>(op.factor));
}

}  // namespace tarn::onednn
