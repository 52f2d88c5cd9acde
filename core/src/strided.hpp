#pragma once

// Views change strides and copy nothing. Tensors and compiled graphs share these rules.

#include <optional>
#include <variant>

#include "tarn/shape.hpp"

namespace tarn {

/// Where a tensor's elements lie in a buffer.
struct Strided {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static Strided dense(const TensorType& type) { return {type.shape, type.strides()}; }

  bool is_dense(MemoryFormat format) const;
};

bool is_dense(const Shape& shape, const Shape& strides, MemoryFormat format);
/// The format that the strides are closest to.
MemoryFormat nearest_format(const Shape& strides);

struct Slice {
  int axis;
  int64_t first;
  int64_t count;
  /// May be negative.
  int64_t step = 1;
};

struct Permute {
  std::vector<int> order;
};

struct Broadcast {
  Shape shape;
};

struct Reshape {
  Shape shape;
};

using View = std::variant<Slice, Permute, Broadcast, Reshape>;

Strided sliced(Strided source, const Slice& slice);
Strided stretched(const Strided& source, const Shape& shape);
/// Empty for a reshape that no strides can express.
std::optional<Strided> viewed(const Strided& source, const View& view);

/// The axes that are longer than 1, from the outermost in memory to the innermost.
std::vector<int> order_of(const Strided& layout);
Strided dense_in(const Shape& shape, const std::vector<int>& order);

/// Where a dense `whole` goes if `view`, which has each of its elements once, moves to `target`.
/// Empty if no strides can say, or if neighbours would be parted.
std::optional<Strided> followed(const Strided& whole, const Strided& view, const Strided& target);

}  // namespace tarn
