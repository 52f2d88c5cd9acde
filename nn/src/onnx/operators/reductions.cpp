#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/graph/apply.hpp"
#include "nn/src/onnx/operators.hpp"

namespace tarn::nn::onnx {
namespace {

/// A reduction's input in at least 32 bits, and its axes in order. Results keep those axes.
struct Over {
  explicit Over(const Call& called) : call(called), x(call[0].to(at_least_f32(call.dtype(0)))) {
    for (const int64_t axis : call.list_or_input("axes", 1).value_or(Shape()))
      axes.push_back(x.shape().resolve_axis(axis));
    if (axes.empty() && !call.flag("noop_with_empty_axes")) {
      axes.resize(x.shape().size());
      std::iota(axes.begin(), axes.end(), 0);
    }
    std::ranges::sort(axes);
    axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  }

  int64_t count() const {
    Shape lengths;
    for (const int axis : axes) lengths.push_back(x.shape()[axis]);
    return lengths.elements();
  }
  Tensor sum(const Tensor& terms) const { return terms.sum(axes, keep_axes); }
  /// What a reduction of no values gives. Integers saturate.
  Tensor filled(double value) const {
    Shape shape = x.shape();
    for (const int axis : axes) shape[axis] = 1;
    const double held = x.dtype() == DType::boolean ? std::max(value, 0.0) : value;
    return call.constant(Tensor::full({{}, DType::f64}, held).to(x.dtype()).broadcast_to(shape));
  }
  Tensor real() const { return is_floating(x.dtype()) ? x : x.to(DType::f64); }

  const Call& call;
  Tensor x;
  std::vector<int> axes;
};

template <Tensor (*function)(const Over&)>
Results reduce(const Call& call) {
  const Over over(call);
  const Tensor y = cast(function(over), call.dtype(0));
  Shape shape = y.shape();
  for (auto axis = over.axes.rbegin(); axis != over.axes.rend() && !call.flag("keepdims"); ++axis)
    shape.erase(shape.begin() + *axis);
  return reshaped(y, shape);
}

Tensor sum(const Over& over) { return over.sum(over.x); }
Tensor l1(const Over& over) { return over.sum(abs(over.x)); }
Tensor sum_of_squares(const Over& over) { return over.sum(over.x * over.x); }
Tensor l2(const Over& over) { return sqrt(over.sum(over.real() * over.real())); }
Tensor log_sum(const Over& over) { return log(over.sum(over.real())); }
Tensor max(const Over& over) {
  return over.count() == 0 ? over.filled(-HUGE_VAL) : over.x.max(over.axes, keep_axes);
}
Tensor min(const Over& over) {
  return over.count() == 0 ? over.filled(HUGE_VAL) : over.x.min(over.axes, keep_axes);
}

Tensor mean(const Over& over) {
  if (!is_floating(over.x.dtype()))
    return integer_quotient(sum(over),
                            over.call.constant(Tensor::from<int64_t>({}, {over.count()})));
  const int spatial = over.x.shape().rank() - 2;
  if (spatial > 0 && std::ssize(over.axes) == spatial && over.axes[0] == 2 && over.count() > 0)
    return pool_globally(over.call[0], {.kind = PoolKind::average});
  return over.x.mean(over.axes, keep_axes);
}

Tensor log_sum_exp(const Over& over) {
  if (over.count() == 0) return over.filled(-HUGE_VAL);
  const Tensor largest = stop_gradient(over.real()).max(over.axes, keep_axes);
  const Tensor shift = where(abs(largest) == HUGE_VAL, 0, largest);
  return log(over.sum(exp(over.real() - shift))) + shift;
}

/// Multiplies halves until one cell is left, which is exact for integers and right at zeros.
Tensor product(const Over& over) {
  if (over.count() == 0) return over.filled(1);
  Tensor y = over.x;
  for (const int axis : over.axes) {
    for (int64_t length = y.shape()[axis]; length > 1; length = y.shape()[axis]) {
      const Tensors parts = split(y, {length / 2, length / 2, length % 2}, axis);
      y = length % 2 == 0 ? parts[0] * parts[1] : concat({parts[0] * parts[1], parts[2]}, axis);
    }
  }
  return y;
}

template <Tensor (Tensor::*winner)(const Axes&, ReducedAxes) const>
Results position_of(const Call& call) {
  const int axis = call.axis();
  const ReducedAxes kept = call.flag("keepdims") ? keep_axes : drop_axes;
  if (!call.flag("select_last_index")) return (call[0].*winner)(axis, kept);
  return call.shape(0)[axis] - 1 - (call[0].flip(axis).*winner)(axis, kept);
}

/// Adds copies that are moved by 1, 2, 4 and so on.
Results running_sum(const Call& call) {
  const int axis = call.shape(0).resolve_axis(call.integer(1));
  const auto moved = [&](const Tensor& values, int64_t distance) {
    Shape front(values.shape().size());
    Shape back = front;
    front[axis] = call.flag("reverse") ? -distance : distance;
    back[axis] = -front[axis];
    return pad(values, front, back);
  };
  Tensor y = call[0].to(at_least_f32(call.dtype(0)));
  if (y.shape().elements() == 0) return call[0];
  if (call.flag("exclusive")) y = moved(y, 1);
  for (int64_t distance = 1; distance < y.shape()[axis]; distance *= 2) y = y + moved(y, distance);
  return y.to(call.dtype(0));
}

}  // namespace

Operators reduction_operators() {
  const std::vector<Operator::Default> axes{{"axes"}, {"keepdims", 1}, {"noop_with_empty_axes", 0}};
  const std::vector<Operator::Default> axis{{"axis", 0}, {"keepdims", 1}, {"select_last_index", 0}};
  return {{"ReduceSum", "xk", reduce<sum>, axes},
          {"ReduceMean", "xk", reduce<mean>, axes},
          {"ReduceMax", "xk", reduce<max>, axes},
          {"ReduceMin", "xk", reduce<min>, axes},
          {"ReduceProd", "xk", reduce<product>, axes},
          {"ReduceL1", "xk", reduce<l1>, axes},
          {"ReduceL2", "xk", reduce<l2>, axes},
          {"ReduceLogSum", "xk", reduce<log_sum>, axes},
          {"ReduceLogSumExp", "xk", reduce<log_sum_exp>, axes},
          {"ReduceSumSquare", "xk", reduce<sum_of_squares>, axes},
          {"ArgMax", "x", position_of<&Tensor::argmax>, axis},
          {"ArgMin", "x", position_of<&Tensor::argmin>, axis},
          {"CumSum", "xk", running_sum, {{"exclusive", 0}, {"reverse", 0}}}};
}

}  // namespace tarn::nn::onnx
