#pragma once

#include <optional>
#include <random>

#include "tarn/conformance.hpp"
#include "tarn/plan.hpp"

namespace tarn::conformance {

/// The same choices with every standard library, which its distributions do not promise.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  bool one_in(int64_t times) { return between(1, times) == 1; }
  double signed_unit() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

const Device& reference();

/// On the reference device: plain values, many ties, or with NaN, infinities and huge values.
Tensor plain_values(const TensorType& type, Dice& dice);
Tensor awkward_values(const TensorType& type, Dice& dice);
/// In f64.
Tensor magnitudes(const Tensor& values);

/// Runs `op` on the reference, into fresh outputs or into a copy of `old`.
std::vector<Tensor> run_reference(const Op& op, const std::vector<Tensor>& inputs,
                                  const Tensor& old = {});

/// The machine epsilon of the type in which `dtype` is summed.
double summing_epsilon(DType dtype);

/// Empty if each value is the rounding of a number within `slack * scale` of the expected one.
std::string mismatch(std::string_view what, const Tensor& actual, const Tensor& expected,
                     const Tensor& scale = {}, double slack = 0);

/// Likewise within `tolerance` times the largest expected magnitude, or times 1 if that is more.
std::string far_from(std::string_view what, const Tensor& actual, const Tensor& expected,
                     double tolerance);

Fused random_fused(DType dtype, Dice& dice);

/// One run of a plan, on memory that shows stray reads to a sanitizer and stray writes to us. On
/// the host, it often gets other threads than the plan was made with.
class Trial {
 public:
  /// Inputs are on any device. The first output starts as `old`, if given, and otherwise poisoned.
  Trial(const Device& device, const Plan& plan, const std::vector<Tensor>& inputs, Dice& dice,
        const Tensor& old = {});

  /// On the reference device.
  std::vector<Tensor> outputs;
  /// Empty unless a guard byte changed.
  std::string damage;
};

/// Returns the plan, or counts a skip.
std::optional<Plan> plan_or_skip(const Device& device, const Op& op, Dice& dice, Report& report);

/// Counts a pass if every problem is empty.
void record(Report& report, const Plan& plan, std::uint64_t seed,
            std::initializer_list<std::string> problems);

/// A pass in `group` if `find_problem` gives nothing, and a skip if it throws Unsupported.
Report judge(const std::string& group, const std::string& name,
             const std::function<std::string()>& find_problem);

/// Adds up `check(seed)` over the sweep's cases. An exception is a failure.
Report run_cases(const Sweep& sweep, const std::function<Report(std::uint64_t)>& check);

}  // namespace tarn::conformance
