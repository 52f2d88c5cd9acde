#pragma once

// A model file's own layer types. Their arguments are looked up where they are needed, never
// substituted, so that a small file cannot swell in memory.

#include <map>
#include <set>

#include "core/src/files/json.hpp"

namespace tarn::nn {

struct Block {
  std::string name;
  const Json* definition;
  /// Without their `$`.
  std::set<std::string> parameters;
};

/// By name in lower case.
using Blocks = std::map<std::string, Block>;

Blocks read_blocks(const Json& file);

struct Scope;

/// A part of the file, and the use of a block that gives its `$` names their values.
struct Value {
  const Json* json;
  const Scope* scope = nullptr;

  /// These follow `$` names. A missing key gives null.
  Value operator[](const std::string& key) const;
  Value operator[](std::size_t position) const;

  /// A setting, with the `$` names inside it followed too.
  Json expanded() const;
};

struct Scope {
  const Block* block;
  Value use;
};

}  // namespace tarn::nn
