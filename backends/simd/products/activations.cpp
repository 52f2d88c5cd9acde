// Knows the common activations by their formulas.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "backends/simd/products/kernels.hpp"

namespace tarn::simd {
namespace {

constexpr std::size_t longest_known = 16;

/// Empty if it has an instruction that none of the known ones has.
std::string formula_of(std::span<const Instruction> program) {
  using enum Opcode;
  static const std::map<Opcode, std::string_view> names{
      {relu, "relu"},   {sigmoid, "sigmoid"}, {erf, "erf"}, {add, "add"},   {multiply, "mul"},
      {minimum, "min"}, {less_equal, "le"},   {fma, "fma"}, {select, "if"}, {store, ""}};
  std::vector<std::string> texts;
  for (const Instruction& step : program) {
    std::vector<std::string> arguments;
    for (const int argument : step.used()) arguments.push_back(texts[argument]);
    if (step.type != (step.code == less_equal ? DType::boolean : DType::f32)) return "";
    if (step.code == add || step.code == multiply || step.code == fma)
      std::sort(arguments.begin(), arguments.begin() + 2);
    if (step.code == load || step.code == constant)
      texts.push_back(step.code == load ? "x"
                                        : fmt::format("{:.7g}", evaluate(step, step.type).real));
    else if (names.contains(step.code))
      texts.push_back(fmt::format("{}({})", names.at(step.code), fmt::join(arguments, ",")));
    else
      return "";
  }
  return texts.back();
}

}  // namespace

std::optional<Finish> finish_for(std::span<const Instruction> activation) {
  using enum Finish::Curve;
  static const std::map<std::string, Finish> known{
      {"(relu(x))", {.least = 0}},
      {"(if(le(6,x),6,relu(x)))", {.least = 0, .most = 6}},
      {"(mul(mul(0.1666667,if(le(6,add(3,x)),6,relu(add(3,x)))),x))", {.curve = hardswish}},
      {"(mul(min(relu(fma(0.1666667,x,0.5)),1),x))", {.curve = hardswish}},
      {"(mul(sigmoid(x),x))", {.curve = silu}},
      {"(mul(fma(0.5,erf(mul(0.7071068,x)),0.5),x))", {.curve = gelu}}};
  if (activation.empty()) return Finish{};
  const auto found =
      activation.size() <= longest_known ? known.find(formula_of(activation)) : known.end();
  return found != known.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace tarn::simd
