#pragma once

// The vector loops of the interpreter. They work on f32, in which a bool is 0 or 1.

#include "backends/simd/kernels.hpp"
#include "tarn/ops.hpp"

namespace tarn::simd {

/// Lines of memory to ask for while a loop runs, so that they arrive by the time of the next tile.
struct Wanted {
  const char* first = nullptr;
  /// For each element that the loop computes.
  int64_t bits_each = 0;
};

/// One instruction on `count` elements. `y` may be one of the arguments.
struct Strip {
  std::array<const float*, 3> arguments;
  float* y;
  int64_t count;
  Wanted wanted;
};

using Map = void (*)(const Strip&);

struct Arithmetic {
  /// Null if there is no vector loop. A cast rounds to `type`, which has 16 bits. Bit `i` of
  /// `scalars` says that argument `i` is one number.
  Map (*map_for)(Opcode code, DType type, unsigned scalars);
  /// From and to f16, bf16 or f32.
  void (*widen)(DType dtype, const void* from, float* to, int64_t count);
  void (*narrow)(DType dtype, const float* from, void* to, int64_t count);
  /// Reduces each of `rows` rows to a number.
  void (*fold)(Opcode code, const float* x, int64_t rows, int64_t length, float* y);
  /// Merges each of `rows` rows into `totals`, element by element.
  void (*gather_columns)(Opcode code, const float* x, int64_t rows, int64_t length, double* totals);
  /// Repeats each of `rows` numbers along a row.
  void (*spread)(const float* x, int64_t rows, int64_t length, float* y);
  void (*random)(const int64_t* counters, const int64_t* keys, float* y, int64_t count);
};

/// For the same instruction set.
const Arithmetic& arithmetic_for(const Kernels& kernels);

}  // namespace tarn::simd
