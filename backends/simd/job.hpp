#pragma once

// A job pools one tile at a time, in a few steps that hand it on through scratch.

#include <optional>
#include <string>
#include <vector>

#include "backends/simd/kernels.hpp"
#include "backends/simd/threads.hpp"

namespace tarn::simd {

/// A number for each dimension of `[outer][depth][height][width][inner]`.
using Extents = std::array<int64_t, 5>;
inline constexpr int outer_dim = 0;
inline constexpr int width_dim = 3;
inline constexpr int inner_dim = 4;

inline int64_t product(std::span<const int64_t> extents) {
  int64_t all = 1;
  for (const int64_t extent : extents) all *= extent;
  return all;
}

/// What to compute.
struct Task {
  /// One for each dimension; the outer and the inner one change nothing.
  std::array<Line, 5> lines;
  Merge merge = Merge::sum;
  /// For argmax: what a tap along each dimension adds to a position.
  Extents weights{};
  /// Whether the source has positions already.
  bool ranked = false;
  /// For argmax: if not zero, positions become indices into a plane with these pitches.
  Extents index_pitches{};
  /// The part of an average's divisor that is the same for every window.
  float divisor = 1;
  float factor = 0;

  Extents sources() const;
  Extents targets() const;
};

struct Step {
  enum Kind : std::uint8_t {
    /// Pools along `dim`.
    pool,
    /// Divides gradients by the part of the divisor that varies along `dim`.
    divide,
    /// Makes `dim` the outermost in memory, and those before it the innermost.
    rotate,
    /// Adds the result to `factor` times the target.
    blend,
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

  void run(const Cells& from, const Cells& to, void* scratch) const;
};

/// Picks the steps and the tile, or nothing if even one window needs too much scratch.
std::optional<Job> design(const Task& task, Targets targets);

/// Given the steps, picks the tile and lays out scratch. Returns whether that fits.
bool choose_tile(Job& job);

}  // namespace tarn::simd
