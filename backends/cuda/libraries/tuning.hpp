#pragma once

#include "backends/cuda/libraries/libraries.hpp"

namespace tarn::cuda {

/// The ways in which a library can run one operator.
struct Methods {
  /// With its version, since a choice does not carry over to another.
  std::string library;
  /// Their names, the best guess first. Asking takes a while.
  std::function<std::vector<std::string>()> list;
  /// The kernel of that name, if it can be had.
  std::function<std::optional<Kernel>(const std::string& name)> make;
};

/// For an operator that may be tuned, the method that it prefers, or else the fastest that passes
/// NaN on, which the disk cache remembers. For any other, the first.
Prepared choose(const Site& site, Op op, const Methods& methods);

}  // namespace tarn::cuda
