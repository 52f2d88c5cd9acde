#pragma once

#include <map>
#include <string>
#include <vector>

#include "tarn/backend.hpp"

namespace tarn {

struct Registry {
  std::map<std::string, BackendFactory, std::less<>> factories;
  /// The backends that the device "cpu" asks, in order.
  std::vector<std::string> cpu_line;
};

/// Defined in backends/. Being called, it survives static linking, which drops self-registration.
Registry builtin_backends();

}  // namespace tarn
