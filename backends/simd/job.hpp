#pragma once

// A job pools one tile at a time, in a few steps that hand it on through scratch.

#include <optional>
#include <string>
#include <vector>

#include "backends/simd/task.hpp"
#include "backends/simd/threads.hpp"

namespace tarn::simd {

struct Step {
  enum Kind : std::uint8_t {
    /// Pools along `dim`.
    pool,
    /// Divides gradients by the part of the divisor that varies along `dim`.
    divide,
    /// Makes `dim` the outermost in memory, and those before it the innermost.
    rotate,
    /// Converts the result for its `exit`, and adds it to `factor` times the target.
    leave,
  };

  Kind kind = pool;
  int dim = 0;
  Method method = Method::fold;
  Merge merge = Merge::sum;
  /// Whether this step applies `Task::divisor`.
  bool divides = false;
};

/// Where a thread keeps things in its scratch.
struct Workspace {
  int64_t entered = 0;
  std::array<int64_t, 2> values{};
  std::array<int64_t, 2> winners{};
  Extents segments{};
  Extents divisors{};
  int64_t partials = 0;
  int64_t bytes = 0;
};

/// Tiles that differ only in the dimensions after `dim`. Together they are one piece of memory.
struct Band {
  int dim = 0;
  /// How many each band adds, or 0 if that is too many to fetch ahead.
  int64_t elements = 0;
};

/// How to compute it.
struct Job {
  Task task;
  Targets targets;
  std::string name;
  std::vector<Step> steps;
  /// The most targets in a tile.
  Extents tile{};
  Band source_band{};
  Band target_band{};
  Workspace workspace{};
  Team team{};

  /// The type of the values in scratch.
  DType real() const { return targets.front().real; }

  /// An exit that needs another tensor finds it in the place of the target's winners. Returns false
  /// if the exit does, and the target is then incomplete.
  bool run(const Cells& from, const Cells& to, void* scratch) const;
};

/// A task as one job, or as two of which the first pools pieces of its windows.
struct Jobs {
  /// Nothing if even one window needs too much scratch.
  static std::optional<Jobs> of(const Task& given, Targets targets);

  std::string name() const;
  int64_t scratch_bytes() const;
  bool run(const Cells& from, const Cells& to, void* scratch) const;

  std::optional<Job> pieces;
  Job last;
};

/// Picks the steps and the tile, or nothing if even one window needs too much scratch.
std::optional<Job> design(const Task& task, Targets targets);

/// Given the steps, picks the tile and lays out scratch. Returns whether that fits.
bool choose_tile(Job& job);

}  // namespace tarn::simd
