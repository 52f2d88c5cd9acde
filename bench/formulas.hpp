#pragma once

#include <tarn/tensor.hpp>

namespace tarn::bench {

/// Prints the time of each formula, forward and backward, beside a copy of as many bytes.
void time_formulas(const Device& device, DType dtype);

}  // namespace tarn::bench
