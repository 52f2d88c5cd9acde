#pragma once

// The checks that every backend must pass. Link `tarn::conformance`.

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include "tarn/device.hpp"

namespace tarn::conformance {

struct Report {
  /// How many checks passed on each kernel.
  std::map<std::string, int> passed;
  /// How many were declined for each reason. A declined check never counts as passed.
  std::map<std::string, int> skipped;
  std::vector<std::string> failures;

  /// Something passed, and nothing failed.
  bool ok() const { return failures.empty() && !passed.empty(); }
  Report& operator+=(const Report& other);
};

/// The kernels, the reasons and the first failures, then "N passed, N failed, N skipped".
std::ostream& operator<<(std::ostream& out, const Report& report);

struct Sweep {
  /// Case `i` depends on `seed + i` alone. A failure names that number, so one case can be rerun.
  std::uint64_t seed = 1;
  int cases = 400;
  /// Cases that run side by side, which hides the time of compiling kernels.
  int threads = 1;
  /// Roughly the largest input.
  int64_t most_elements = 60'000;
};

/// Compares `op` and its backward pass with the reference. The seed picks the values (ties, NaN and
/// infinities among them), the factor and each pointer's alignment. Outputs start poisoned,
/// between guard bytes. On the host the seed also picks the threads that plan and that run each
/// kernel: fewer, more, or one inside a parallel region. So does `sweep_layers`.
Report check_pool(const Device& device, const Pool& op, std::uint64_t seed);

/// The operator of one case: any rank, kind, geometry, layout, type and form of winners.
Pool random_pool(std::uint64_t seed, int64_t most_elements);

Report sweep_pooling(const Device& device, const Sweep& sweep = {});

/// The other operators: fused programs, matrix products, convolutions and gathers.
Report sweep_layers(const Device& device, const Sweep& sweep = {});

/// Each function of tensors against the reference, and its gradients against finite differences.
Report check_functions(const Device& device, int threads = 1);

/// Random graphs with views, broadcasting, shared values, both layouts and NaN. Their results and
/// gradients, eager and compiled, must agree with the reference.
Report sweep_graphs(const Device& device, const Sweep& sweep = {});

/// Small inputs with known answers, and configs that must be refused. They go through the modules,
/// in both layouts, so they also cover what pre-padding adds to a backend.
Report known_cases(const Device& device, DType dtype = DType::f32, int threads = 1);

/// All of the above.
Report run_all(const Device& device, const Sweep& sweep = {});

}  // namespace tarn::conformance
