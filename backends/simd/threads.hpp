#pragma once

#include <omp.h>

#include <algorithm>
#include <utility>

#include "backends/simd/line.hpp"
#include "core/src/threads.hpp"
#include "tarn/backend.hpp"

namespace tarn::simd {

/// Shares tiles among threads, each with scratch of its own. Tiles never depend on the thread
/// count, so neither do results.
struct Team {
  int64_t tiles = 1;
  int threads = 1;
  int64_t scratch_each = 0;

  Team() = default;
  /// `elements` is about how many are read and written in all.
  Team(int64_t tile_count, int64_t elements, int64_t scratch)
      : tiles(tile_count), scratch_each(round_up(scratch, scratch_alignment)) {
    // Waking a thread takes about as long as pooling this many.
    constexpr int64_t least_elements_each = 16384;
    const int64_t worthwhile = std::clamp<int64_t>(elements / least_elements_each, 1, tiles);
    threads = static_cast<int>(std::min<int64_t>(omp_get_max_threads(), worthwhile));
  }

  int64_t scratch_bytes() const { return threads * scratch_each; }

  /// Calls `work(tiles, scratch)` once on each of `threads`.
  void run(void* scratch, auto work) const {
    auto* memory = static_cast<std::byte*>(scratch);
    if (threads == 1 || granted_threads() == 1) return work(Range{0, tiles}, memory);
    // Threads that are not needed join all the same. GCC's OpenMP ends those that a region leaves
    // out, and starting them again for the next takes up to a millisecond.
#pragma omp parallel
    {
      const int64_t thread = omp_get_thread_num();
      const int64_t count = std::min(threads, omp_get_num_threads());
      if (thread < count) {
        work(Range{tiles * thread / count, tiles * (thread + 1) / count},
             memory + thread * scratch_each);
      }
    }
  }
};

/// Lays parts out one after another in a thread's scratch.
struct ScratchLayout {
  int64_t bytes = 0;

  /// Adds an array, and returns where it starts.
  template <class T>
  int64_t add(int64_t count) {
    return std::exchange(bytes, bytes + round_up(count * int64_t{sizeof(T)}, 64));
  }
};

}  // namespace tarn::simd
