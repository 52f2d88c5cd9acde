#pragma once

#include <tarn/device.hpp>

namespace tarn::bench {

struct NetworkOptions {
  std::string model;
  int64_t batch = 1;
  bool allow_tf32 = false;
};

/// Prints a line of JSON with the median time of a compiled model, waiting for each call's result.
void time_network(const NetworkOptions& options, const Device& device, DType dtype);

}  // namespace tarn::bench
