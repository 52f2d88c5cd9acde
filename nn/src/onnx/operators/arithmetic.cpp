#include <cmath>

#include "nn/src/onnx/operators.hpp"
#include "nn/src/onnx/tensors.hpp"

namespace tarn::nn::onnx {
namespace {

template <auto function>
Results unary(const Call& call) {
  return function(call[0]);
}

/// The operators are found only through a side that is a Tensor.
template <class Function>
Tensor of_both(const Operand& a, const Operand& b) {
  return b.kind ? Function{}(a.tensor, b) : Function{}(a, b.tensor);
}

template <class Function>
Results binary(const Call& call) {
  return of_both<Function>(call.operand(0), call.operand(1));
}

template <Tensor (*merge)(const Operand&, const Operand&)>
Results merged(const Call& call) {
  if (call.node.inputs.size() == 2) return merge(call.operand(0), call.operand(1));
  const Tensors all = call.all();
  Tensor result = all[0];
  for (const Tensor& next : std::span(all).subspan(1)) result = merge(result, next);
  return result;
}

/// With the sign of `a`.
Tensor truncated_remainder(const Tensor& a, const Tensor& b) {
  if (is_floating(a.dtype())) return (abs(a) % abs(b)) * sign(a);
  const Tensor rest = a % b;
  return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest);
}

Results divide(const Call& call) {
  if (is_floating(call.dtype(0))) return binary<std::divides<>>(call);
  if (call.value(1).is_known && (call.known(1) == 0).sum().to_vector<int64_t>()[0] > 0)
    throw InvalidArgument("it divides an integer by 0");
  return integer_quotient(call[0], call[1]);
}

Results power(const Call& call) {
  const Tensor base = call[0];
  const DType wide = is_floating(base.dtype()) ? at_least_f32(base.dtype()) : DType::f64;
  const std::optional<double> exponent =
      call.shape(1).rank() <= base.shape().rank() ? call.number(1) : std::nullopt;
  return pow(base.to(wide), exponent ? Operand(*exponent) : call[1].to(wide)).to(base.dtype());
}

Results clip(const Call& call) {
  Tensor y = call[0];
  const auto is_bound = [&](std::string_view name, std::size_t input, double bound) {
    return call.has(input) ? call.number(input) == bound
                           : call.has(name) && call.real(name) == bound;
  };
  if (is_bound("min", 1, 0) && is_bound("max", 2, 6)) return relu6(y);
  if (call.has("min") || call.has(1))
    y = maximum(y, call.has(1) ? call.operand(1) : Operand(call.real("min")));
  if (call.has("max") || call.has(2))
    y = minimum(y, call.has(2) ? call.operand(2) : Operand(call.real("max")));
  return y;
}

Results is_infinite(const Call& call) {
  const Tensor x = call[0];
  return ((x == HUGE_VAL) & call.flag("detect_positive")) |
         ((x == -HUGE_VAL) & call.flag("detect_negative"));
}

Results cast_like(const Call& call) {
  // A known value stays in the file's type until it meets data.
  const bool is_computed =
      call.is_known && !call.value(1).is_known && call.dtype(1) == call.frame.compute_type;
  return cast(call[0], is_computed ? call.frame.own_type : call.dtype(1));
}

}  // namespace

Tensor integer_quotient(const Tensor& a, const Tensor& b) {
  // f64 gives the leading 53 bits of an exact quotient, and then the rest from what is left over.
  const auto rounded = [&](const Tensor& multiple) {
    return round(multiple.to(DType::f64) / b.to(DType::f64)).to(DType::i64);
  };
  const Tensor multiple = (a - truncated_remainder(a, b)).to(DType::i64);
  const Tensor guess = rounded(multiple);
  return cast(guess + rounded(multiple - guess * b), a.dtype());
}

Tensor cast(const Tensor& x, DType dtype) {
  const DType from = x.dtype();
  if (is_floating(from) || is_floating(dtype) || dtype == DType::boolean ||
      promote(from, dtype) == dtype)
    return x.to(dtype);
  const int64_t range = int64_t{1} << 8 * size_of(dtype);
  const int64_t offset = dtype == DType::u8 ? 0 : range / 2;
  return ((x.to(DType::i64) + offset) % range - offset).to(dtype);
}

Operators arithmetic_operators() {
  const std::vector<Operator::Default> for_8_bit_floats{{"saturate", 1}, {"round_mode", "up"}};
  return {{"Abs", "x", unary<tarn::abs>},
          {"Ceil", "x", unary<tarn::ceil>},
          {"Cos", "x", unary<tarn::cos>},
          {"Erf", "x", [](const Call& call) -> Results { return in_floats(call[0], tarn::erf); }},
          {"Exp", "x", unary<tarn::exp>},
          {"Floor", "x", unary<tarn::floor>},
          {"IsNaN", "x", unary<tarn::isnan>},
          {"Log", "x", unary<tarn::log>},
          {"Neg", "x", unary<std::negate{}>},
          {"Not", "x", unary<std::logical_not{}>},
          {"Reciprocal", "x", [](const Call& call) -> Results { return 1 / call[0]; }},
          {"Round", "x", unary<tarn::round>},
          {"Sign", "x", unary<tarn::sign>},
          {"Sin", "x", unary<tarn::sin>},
          {"Sqrt", "x", unary<tarn::sqrt>},
          {"Tanh", "x", unary<tarn::tanh>},
          {"IsInf", "x", is_infinite, {{"detect_negative", 1}, {"detect_positive", 1}}},
          {"Add", "xx", binary<std::plus<>>},
          {"Sub", "xx", binary<std::minus<>>},
          {"Mul", "xx", binary<std::multiplies<>>},
          {"Div", "xx", divide},
          {"Pow", "xx", power},
          {"Mod",
           "xx",
           [](const Call& call) -> Results {
             return call.flag("fmod") ? truncated_remainder(call[0], call[1]) : call[0] % call[1];
           },
           {{"fmod", 0}}},
          {"Equal", "xx", binary<std::equal_to<>>},
          {"Less", "xx", binary<std::less<>>},
          {"LessOrEqual", "xx", binary<std::less_equal<>>},
          {"Greater", "xx", binary<std::greater<>>},
          {"GreaterOrEqual", "xx", binary<std::greater_equal<>>},
          {"And", "xx", binary<std::bit_and<>>},
          {"Or", "xx", binary<std::bit_or<>>},
          {"Xor", "xx", binary<std::not_equal_to<>>},
          {"Min", "x*", merged<minimum>},
          {"Max", "x*", merged<maximum>},
          {"Sum", "x*", merged<of_both<std::plus<>>>},
          {"Mean", "x*",
           [](const Call& call) -> Results {
             return merged<of_both<std::plus<>>>(call).tensors[0] / call.node.inputs.size();
           }},
          {"Clip", "xxx", clip, {{"min"}, {"max"}}},
          {"Where", "xxx",
           [](const Call& call) -> Results {
             return where(call[0], call.operand(1), call.operand(2));
           }},
          {"Cast",
           "x",
           [](const Call& call) -> Results {
             const DType dtype = dtype_numbered(call.integer("to"));
             return cast(call[0], call.is_known ? dtype : call.frame.computed(dtype));
           },
           {{"to"}, for_8_bit_floats[0], for_8_bit_floats[1]}},
          {"CastLike", "xt", cast_like, for_8_bit_floats}};
}

}  // namespace tarn::nn::onnx
