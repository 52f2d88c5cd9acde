#pragma once

#include <map>

#include "core/src/graph/emitter.hpp"

namespace tarn {

/// Gives each Assemble its memory. One that is a part of a later one is made in its place there, so
/// a concatenation that grows, as DenseNet's does, is never copied.
class Assemblies {
 public:
  explicit Assemblies(const Graph& graph);

  /// Call it once for the value of each Assemble, in order.
  Stored take(ValueId id, MemoryFormat format, Emitter& emitter);

 private:
  struct Home {
    ValueId whole;
    std::vector<Slice> slices;
  };

  const std::vector<TensorType>& types_;
  std::map<ValueId, Home> homes_;
  /// Those that have memory, but have not been taken.
  std::map<ValueId, Stored> early_;
};

}  // namespace tarn
