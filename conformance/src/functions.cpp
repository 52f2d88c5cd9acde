// Each function's values against the reference, and its gradients against finite differences.

#include <tarn/autodiff.hpp>

#include "conformance/src/function_cases.hpp"
#include "conformance/src/harness.hpp"

namespace tarn::conformance {
namespace {

using Scalar = std::function<Tensor(const Tensors&)>;

Tensor finite_differences(const Scalar& function, Tensors inputs, std::size_t which) {
  constexpr double step = 1e-6;
  const Shape shape = inputs[which].shape();
  const std::vector<double> values = inputs[which].to_vector<double>();
  const auto moved = [&](std::size_t i, double distance) {
    std::vector<double> near = values;
    near[i] += distance;
    inputs[which] = Tensor::from(shape, near, reference());
    return function(inputs).to_vector<double>()[0];
  };
  std::vector<double> slopes(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    slopes[i] = (moved(i, step) - moved(i, -step)) / (2 * step);
  return Tensor::from(shape, slopes, reference());
}

std::string problem_with(const FunctionCase& example, const Device& device) {
  Dice dice(1);
  Tensors exact, inputs;
  for (const Shape& shape : example.shapes) {
    const Tensor values = plain_values({shape}, dice);
    exact.push_back(values.to(DType::f64));
    inputs.push_back(values.to(device));
  }
  const Tensor expected = example.function(exact);
  const Tensor weights = plain_values({expected.shape()}, dice);
  const Scalar weighted = [&](const Tensors& x) {
    return (example.function(x) * weights.to(x[0].device())).sum();
  };
  std::string problem = far_from("y", example.function(inputs), expected, 1e-5);
  const Tensors slopes = gradients(weighted, inputs);
  for (std::size_t i = 0; i < inputs.size() && problem.empty(); ++i)
    problem = far_from("gradient " + std::to_string(i), slopes[i],
                       finite_differences(weighted, exact, i), 5e-5);
  return problem;
}

}  // namespace

Report check_functions(const Device& device, int threads) {
  const std::vector<FunctionCase>& all = function_cases();
  return run_cases(
      {.seed = 0, .cases = static_cast<int>(all.size()), .threads = threads}, [&](std::uint64_t i) {
        return judge("functions", all[i].text, [&] { return problem_with(all[i], device); });
      });
}

}  // namespace tarn::conformance
