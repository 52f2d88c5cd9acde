#pragma once

// Copies between layouts of the form `[batch][channels / lanes][cells][lanes]`.

#include "tarn/ops.hpp"

namespace tarn::nn {

int64_t lanes_of(const TensorType& type);

/// Whether the two lane counts put a tensor of `shape` in the same order.
bool same_layout(const Shape& shape, int64_t a, int64_t b);

/// One lane count divides the other.
Copy relayout(const TensorType& type, int64_t from, int64_t to);

/// How a part is copied into a concatenation.
struct Placement {
  /// The lanes that the part must be in.
  int64_t lanes;
  Copy copy;
  int64_t byte_offset;
};

/// The part begins at `start` along `axis` of a whole in `lanes`, which are all of the whole's
/// channels or divide every part's.
Placement placement(const TensorType& part, const TensorType& whole, int axis, int64_t start,
                    int64_t lanes);

}  // namespace tarn::nn
