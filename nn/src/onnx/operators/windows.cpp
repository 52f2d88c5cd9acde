
#include <algorithm>
#include <cmath>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/convolution.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

enum AutoPad : std::uint8_t { not_set, valid, same_upper, same_lower };

/// The attributes that convolutions and pooling share.
struct Windows {
  explicit Windows(const Call& called) : Windows(called, called.shape(0)) {}
  Windows(const Call& called, const Shape& input)
      : call(called),
        rank(input.rank() - 2),
        automatic(static_cast<AutoPad>(
            call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""}) % 4)) {
    if (rank < 1) throw InvalidArgument("its input needs a batch, channels and a further axis");
    if (rank > 3) throw Unsupported("windows slide along at most 3 axes");
    strides = call.list("strides", rank);
    dilations = call.list("dilations", rank);
    pads = automatic == not_set ? call.list("pads", 2 * rank)
                                : Shape(2 * static_cast<std::size_t>(rank));
  }

  Padding padding() const {
    return automatic == same_upper   ? Padding::same()
           : automatic == same_lower ? Padding::same_lower()
                                     : Padding::explicitly(pads);
  }

  /// Calls `function<Rank>()`.
  Tensor in_rank(const auto& function) const {
    return rank == 1   ? function.template operator()<1>()
           : rank == 2 ? function.template operator()<2>()
                       : function.template operator()<3>();
  }

  const Call& call;
  int rank;
  AutoPad automatic;
  Shape strides, dilations, pads;
};

template <int Rank>
Extents<Rank> extents(const Shape& values) {
  Extents<Rank> each;
  std::copy_n(values.begin(), Rank, each.values.begin());
  return each;
}

Tensor convolution(const Windows& windows, const Tensor& x) {
  const Call& call = windows.call;
  return windows.in_rank([&]<int Rank> {
    return conv<Rank>(x, call[1], call.optional(2),
                      {extents<Rank>(windows.strides), windows.padding(),
                       extents<Rank>(windows.dilations), call.integer("group")});
  });
}

Results transposed_convolution(const Call& call) {
  const Windows windows(call);
  const int rank = windows.rank;
  const Shape kernel = part_of(call.shape(1), 2, 2 + rank);
  const Shape extra = call.list("output_padding", rank);
  const Shape wanted = call.has("output_shape") ? call.list("output_shape") : Shape();
  // What is cropped from each side of all that the windows reach.
  Shape front, back;
  for (int i = 0; i < rank; ++i) {
    const int64_t input = call.shape(0)[2 + i];
    const int64_t full =
        checked_add(checked_add(checked_mul(input - 1, windows.strides[i]), extra[i]),
                    checked_add(checked_mul(kernel[i] - 1, windows.dilations[i]), 1));
    int64_t total = checked_add(windows.pads[i], windows.pads[rank + i]);
    int64_t before = windows.pads[i];
    if (!wanted.empty() || windows.automatic >= same_upper) {
      const int64_t length = wanted.empty()
                                 ? checked_mul(input, windows.strides[i])
                                 : part_of(wanted, wanted.rank() - rank, wanted.rank())[i];
      total = checked_add(full, checked_mul(length, -1));
      if (wanted.empty()) total = std::max<int64_t>(total, 0);
      before =
          std::max<int64_t>(windows.automatic == same_upper ? total / 2 : total - total / 2, 0);
    }
    front.push_back(before);
    back.push_back(checked_add(total - before, checked_mul(extra[i], -1)));
  }
  // PyTorch's form takes what is even, and the rest is cropped or padded afterwards.
  Shape even, added;
  for (int i = 0; i < rank; ++i) {
    even.push_back(
        std::max<int64_t>(std::min(front[i], checked_add(back[i], windows.strides[i] - 1)), 0));
    added.push_back(
        std::clamp<int64_t>(even[i] - back[i], 0, std::max<int64_t>(windows.strides[i] - 1, 0)));
    front[i] = even[i] - front[i];
    back[i] = even[i] - added[i] - back[i];
  }
  const Tensor y = windows.in_rank([&]<int Rank> {
    return conv_transpose<Rank>(
        call[0], call[1], {},
        {extents<Rank>(windows.strides), extents<Rank>(even), extents<Rank>(added),
         call.integer("group"), extents<Rank>(windows.dilations)});
  });
  const Tensor whole = pad(y, front, back);
  return call.has(2) ? whole + per_channel(call[2].reshape({y.shape()[1]}), rank + 2) : whole;
}

Pooling pooling_of(const Windows& windows, const Shape& input) {
  const Call& call = windows.call;
  const std::string_view name = call.node.op->name;
  Pooling pooling{.kind = name == "MaxPool"  ? PoolKind::max
                          : name == "LpPool" ? PoolKind::lp
                                             : PoolKind::average,
                  .rank = windows.rank};
  if (pooling.kind == PoolKind::average) pooling.count_include_pad = call.flag("count_include_pad");
  if (pooling.kind == PoolKind::lp) pooling.p = static_cast<double>(call.integer("p"));
  const Shape kernel = call.list("kernel_shape", windows.rank);
  for (int i = 0; i < windows.rank; ++i) {
    pooling.pooled_axes()[i] = windows.padding().resolve({.input = input[2 + i],
                                                          .kernel = kernel[i],
                                                          .stride = windows.strides[i],
                                                          .dilation = windows.dilations[i]},
                                                         i, windows.rank, call.flag("ceil_mode"));
  }
  return pooling;
}

Results pooling_layer(const Call& call) {
  const Shape& shape = call.shape(0);
  const Pooling pooling = pooling_of(Windows(call), shape);
  const bool is_max = pooling.kind == PoolKind::max;
  Tensor offsets;
  const auto pooled = [&](const Tensor& x) {
    if (!is_max || !call.wants(1)) return pool(x, pooling);
    const WithIndices both = pool_with_indices(x, pooling);
    offsets = both.indices;
    return both.values;
  };
  const bool has_bytes = call[0].dtype() == DType::u8 || call[0].dtype() == DType::i8;
  const Tensor y = is_max && has_bytes ? pooled(call[0]) : in_floats(call[0], pooled);
  if (!offsets.defined()) return y;
  if (call.flag("storage_order")) {
    Tensor rest = std::exchange(offsets, offsets * 0);
    for (int axis = shape.rank() - 1; axis >= 2; --axis) {
      offsets = offsets * shape[axis] + rest % shape[axis];
      rest = integer_quotient(rest, call.constant(Tensor::from<int64_t>({}, {shape[axis]})));
    }
  }
  // ONNX counts through the whole tensor.
  const Tensor planes =
      counting(shape[0], pooling.rank + 1) * shape[1] + counting(shape[1], pooling.rank);
  return Tensors{y, offsets + call.constant(planes * pooling.input_cells())};
}

}  // namespace

Tensor pool_globally(const Tensor& x, Pooling pooling) {
  const Shape leading = part_of(x.shape(), 0, 2);
  Shape plane = part_of(x.shape(), 2, x.shape().rank());
  const Shape ones(plane.size(), 1);
  if (plane.empty() || plane.rank() > 3) plane = {plane.elements()};
  pooling.rank = plane.rank();
  for (int i = 0; i < plane.rank(); ++i) pooling.pooled_axes()[i] = Axis::bins(plane[i], 1);
  return reshaped(pool(reshaped(x, joined_shapes({leading, plane})), pooling),
                  joined_shapes({leading, ones}));
}

Tensor with_more_padding(const Call& call, const Tensor& x, const std::pair<Shape, Shape>& pads,
                         double filler) {
  const auto& [before, after] = pads;
  const auto fits = [](const Shape& amounts) {
    return amounts.rank() > 2 && amounts[0] == 0 && amounts[1] == 0 &&
           std::ranges::min(amounts) == 0;
  };
  if (!fits(before) || !fits(after) || !is_floating(x.dtype()) || x.shape().elements() == 0)
    return {};
  Windows windows(call, x.shape());
  const std::string_view name = call.node.op->name;
  const bool had_padding = std::ranges::count(windows.pads, 0) < windows.pads.rank();
  if (windows.automatic >= same_upper || filler != (name == "MaxPool" ? -HUGE_VAL : 0) ||
      std::ranges::min(windows.pads) < 0 || (name != "Conv" && call.flag("ceil_mode")) ||
      (name == "AveragePool" && had_padding && !call.flag("count_include_pad")))
    return {};
  for (int i = 0; i < windows.rank; ++i) {
    windows.pads[i] = checked_add(windows.pads[i], before[2 + i]);
    windows.pads[windows.rank + i] = checked_add(windows.pads[windows.rank + i], after[2 + i]);
  }
  if (name == "Conv") return convolution(windows, x);
  Pooling pooling = pooling_of(windows, x.shape());
  pooling.count_include_pad = true;
  return pool(x, pooling);
}

Operators window_operators() {
  const auto sliding = [](std::vector<Operator::Default> own) {
    own.insert(
        own.end(),
        {{"auto_pad", "NOTSET"}, {"dilations", 1}, {"kernel_shape"}, {"pads", 0}, {"strides", 1}});
    return own;
  };
  return {
      {"Conv", "xww",
       [](const Call& call) -> Results { return convolution(Windows(call), call[0]); },
       sliding({{"group", 1}})},
      {"ConvTranspose", "xww", transposed_convolution,
       sliding({{"group", 1}, {"output_padding", 0}, {"output_shape"}})},
      {"MaxPool", "x", pooling_layer, sliding({{"ceil_mode", 0}, {"storage_order", 0}})},
      {"AveragePool", "x", pooling_layer, sliding({{"ceil_mode", 0}, {"count_include_pad", 0}})},
      {"LpPool", "x", pooling_layer, sliding({{"ceil_mode", 0}, {"p", 2}})},
      {"GlobalMaxPool", "x",
       [](const Call& call) -> Results { return pool_globally(call[0], {.kind = PoolKind::max}); }},
      {"GlobalAveragePool", "x",
       [](const Call& call) -> Results {
         return pool_globally(call[0], {.kind = PoolKind::average});
       }},
      {"GlobalLpPool",
       "x",
       [](const Call& call) -> Results {
         return pool_globally(call[0],
                              {.kind = PoolKind::lp, .p = static_cast<double>(call.integer("p"))});
       },
       {{"p", 2}}}};
}

}  // namespace tarn::nn::onnx
