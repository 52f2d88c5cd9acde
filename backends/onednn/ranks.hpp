#pragma once

// oneDNN's maximum starts from the lowest float and loses NaN. Values that it would get wrong are
// replaced by their ranks, which keeps every winner and every tie, and so its workspace too.

#include <span>

namespace tarn::onednn {

/// Whether any value is NaN, -inf or the lowest float.
bool needs_ranks(std::span<const float> values);

/// Writes a plain float for each value, in the same order with NaN on top. Returns the distinct
/// values, which it keeps in `table`. All three spans have one size.
std::span<const float> to_ranks(std::span<const float> values, std::span<float> ranks,
                                std::span<float> table);

/// The lowest float, which oneDNN gives for a window without input, becomes -inf.
void from_ranks(std::span<float> maxima, std::span<const float> distinct);

}  // namespace tarn::onednn
