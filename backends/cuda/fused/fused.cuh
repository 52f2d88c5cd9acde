#pragma once

// The skeleton of every fused kernel: see design.hpp. It expects the constants that source.cpp
// writes, and PROGRAM.

#include "instructions.cuh"

inline constexpr int teams = threads / team;
inline constexpr int held = vectors * width;

struct Pointers {
  void* of[pointer_count];
};

/// An extent, with the means to divide a number below 2^31 by it in a multiplication and a shift.
struct Extent {
  i64 value, multiplier, shift;

  Index quotient(Index number) const {
    if constexpr (sizeof(Index) == 8)
      return number / value;
    else
      return (__umulhi(number, static_cast<u32>(multiplier)) + number) >> shift;
  }
};

/// `Design::words` fills this. The axes of the rows come first.
struct Geometry {
  i64 rows, length, row_blocks, steps;
  Extent segments;
  Extent extents[rank];
  i64 strides[operand_count][rank];
  i64 constants[constant_count + 1];
};

/// How an operand moves along the innermost axis.
enum class Step { none, one, any };

/// Which rows a block takes: one for each team; a run of them; or, in turn with the other blocks,
/// from the first down or from the last up. The last are those that the kernel before left in
/// cache.
enum class Walk { one_row, run, down, up };
inline constexpr Walk walk = Walk::WALK;

template <class T>
struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) Vector {
  T of[width];
};

/// The values that one thread holds.
template <class T>
struct Held {
  T of[held];

  T& operator[](int i) { return of[i]; }
  const T& operator[](int i) const { return of[i]; }
};

/// A thread's part of a row of a dense operand, as it was loaded.
template <class T>
struct Fetched {
  static constexpr int size = alignof(Vector<T>);
  struct alignas(size) Piece {
    // Narrower members would each take a register.
    Select<(size >= 4), u32, T> words[size >= 4 ? size / 4 : size / sizeof(T)];
  };

  Piece pieces[vectors][sizeof(Vector<T>) / size];

  Held<Wide<T>> widened() const {
    T elements[held];
    memcpy(elements, pieces, sizeof elements);
    Held<Wide<T>> values;
    UNROLLED(i, held) values[i] = widen(elements[i]);
    return values;
  }
};

/// Where the teams of a block merge their accumulators.
__shared__ u64 exchange[teams > 1 ? width* threads : 1];

/// One thread's place. A thread past the end repeats the last place, but stores and adds nothing.
class Thread {
 public:
  Thread(const Pointers& pointers, const Geometry& geometry)
      : pointers_(pointers), geometry_(geometry) {
    row_block_ = geometry.segments.quotient(blockIdx.x);
    segment_ = blockIdx.x - row_block_ * static_cast<Index>(geometry.segments.value);
    const Index length = geometry.length;
    UNROLLED(v, vectors) {
      const Index vector = (segment_ * vectors + v) * team + threadIdx.x % team;
      is_in_row_[v] = v < whole_vectors || vector < length;
      locate(is_in_row_[v] ? vector : length - 1, row_rank, rank, along_[v]);
      along_[v][rank - 1] *= width;
    }
  }

  /// Calls `fetch()` for several rows, and then `visit` for each with what that gave. The compiler
  /// cannot do so itself, since an output may be an input.
  template <class Fetch, class Visit>
  void for_each_row(Fetch fetch, Visit visit) {
    const Index steps = walk == Walk::one_row ? 1 : geometry_.steps;
#pragma unroll 1
    for (Index first = 0; first < steps; first += rows_at_once) {
      decltype(fetch()) fetched[rows_at_once];
      UNROLLED(i, rows_at_once) {
        go_to(first + i, steps);
        fetched[i] = fetch();
      }
      UNROLLED(i, rows_at_once) {
        go_to(first + i, steps);
        visit(fetched[i]);
      }
    }
  }

  /// From here on, the block's first team stores what is the same for all rows.
  void leave_rows() {
    has_row_ = threadIdx.x < team;
    UNROLLED(axis, rank) row_[axis] = 0;
  }

  template <class T>
  T constant(int number) const {
    T value;
    memcpy(&value, &geometry_.constants[number], sizeof value);
    return value;
  }

  Index position(int operand, int i) const {
    return offset(operand, i / width) + i % width * stride(operand, rank - 1);
  }

  template <class T>
  auto load_once(int operand) const {
    return widen(address<T>(operand)[row_offset(operand)]);
  }

  template <class T, bool prefetches = false>
  Fetched<T> fetch(int operand) const {
    Fetched<T> result;
    UNROLLED(v, vectors) {
      const T* first = address<T>(operand) + offset<Step::one>(operand, v);
      UNROLLED(i, sizeof(Vector<T>) / Fetched<T>::size)
      result.pieces[v][i] = reinterpret_cast<const typename Fetched<T>::Piece*>(first)[i];
      if constexpr (prefetches) prefetch(first, operand);
    }
    return result;
  }

  template <class T, Step step, bool prefetches>
  auto load(int operand) const {
    if constexpr (step == Step::one) return fetch<T, prefetches>(operand).widened();
    Held<Wide<T>> values;
    UNROLLED(v, vectors) {
      const T* first = address<T>(operand) + offset<step>(operand, v);
      UNROLLED(i, width)
      values[v * width + i] = widen(first[step == Step::none ? 0 : i * stride(operand, rank - 1)]);
    }
    return values;
  }

  template <class T, Step step, class Value>
  void store(int operand, Value value, bool is_partial) const {
    const Index part = is_partial ? row_block_ * geometry_.length * width : 0;
    UNROLLED(v, vectors) {
      T* first = address<T>(operand) + part + offset<step>(operand, v);
      Vector<T> vector;
      UNROLLED(i, width) vector.of[i] = convert<T>(value(v * width + i));
      if (!has_row_ || !is_in_row_[v]) continue;
      if constexpr (step == Step::one)
        *reinterpret_cast<Vector<T>*>(first) = vector;
      else
        UNROLLED(i, width) first[i * stride(operand, rank - 1)] = vector.of[i];
    }
  }

  template <class T, class Value>
  void store_once(int operand, Value value, bool is_partial) const {
    const Index part = is_partial ? segment_ * geometry_.rows : 0;
    if (has_row_ && threadIdx.x % team == 0)
      address<T>(operand)[part + row_offset(operand)] = convert<T>(value);
  }

  /// Every thread of the team gets the result for its segment of the row.
  template <class T, class Value, class Merge>
  T reduce_along(T neutral, Value value, Merge merge) const {
    T total = neutral;
    UNROLLED(v, vectors) {
      T part = value(v * width);
      UNROLLED(i, width - 1) part = merge(part, value(v * width + i + 1));
      total = merge(total, is_in_row_[v] ? part : neutral);
    }
    total = across_lanes<(team < 32 ? team : 32)>(total, merge);
    if constexpr (team > 32) {
      constexpr int warps = team / 32;
      // Each reduction has its own, as `Value` differs. Only a later row would overwrite it.
      __shared__ T totals[threads / 32];
      if constexpr (walk != Walk::one_row) __syncthreads();
      if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = total;
      __syncthreads();
      total = across_lanes<warps>(totals[threadIdx.x / team * warps + threadIdx.x % warps], merge);
    }
    return total;
  }

  template <class T, class Value, class Merge>
  void accumulate(Held<T>& totals, Value value, Merge merge) const {
    if (!has_row_) return;
    UNROLLED(i, held) totals[i] = merge(totals[i], value(i));
  }

  /// The block's first team gets the totals of all.
  template <class T, class Merge>
  void merge_teams(Held<T>& totals, Merge merge) const {
    auto* shared = reinterpret_cast<T(*)[threads]>(exchange);
    const int own = threadIdx.x / team;
    UNROLLED(v, teams > 1 ? vectors : 0) {
      __syncthreads();
      // Those that hand their totals on are done, so no place is written twice.
#pragma unroll
      for (int count = teams; count > 1; count = (count + 3) / 4) {
        const int kept = (count + 3) / 4;
        if (own >= kept && own < count) {
          UNROLLED(i, width) shared[i][threadIdx.x] = totals[v * width + i];
        }
        __syncthreads();
        UNROLLED(j, 3) {
          if (own >= kept || own + (j + 1) * kept >= count) continue;
          UNROLLED(i, width)
          totals[v * width + i] =
              merge(totals[v * width + i], shared[i][threadIdx.x + (j + 1) * kept * team]);
        }
      }
    }
  }

 private:
  /// The number of steps is a multiple of `rows_at_once`.
  void go_to(Index step, Index steps) {
    const Index rows = row_rank == 0 ? 1 : geometry_.rows;
    const Index turn = walk == Walk::up ? steps - 1 - step : step;
    const Index blocks = geometry_.row_blocks;
    const Index row =
        (walk == Walk::run ? row_block_ * steps + step : turn * blocks + row_block_) * teams +
        threadIdx.x / team;
    has_row_ = row < rows;
    locate(min(row, rows - 1), 0, row_rank, row_);
  }

  template <int lanes, class T, class Merge>
  static T across_lanes(T value, Merge merge) {
#pragma unroll
    for (int distance = lanes / 2; distance > 0; distance /= 2)
      value = merge(value, static_cast<T>(__shfl_xor_sync(~0U, +value, distance)));
    return value;
  }

  /// A thread that keeps accumulators has no registers in which to load its next row early.
  template <class T>
  void prefetch(const T* address, int operand) const {
    const Index step = geometry_.row_blocks * teams;
    if (row_[0] + step < static_cast<Index>(geometry_.rows))
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address + step * stride(operand, 0)));
  }

  void locate(Index number, int first, int end, Index (&coordinates)[rank]) const {
#pragma unroll
    for (int axis = end - 1; axis >= first; --axis) {
      const Index rest = axis == first ? 0 : geometry_.extents[axis].quotient(number);
      coordinates[axis] = number - rest * static_cast<Index>(geometry_.extents[axis].value);
      number = rest;
    }
  }

  template <class T>
  T* address(int operand) const {
    return static_cast<T*>(pointers_.of[operand]);
  }
  Index stride(int operand, int axis) const { return geometry_.strides[operand][axis]; }

  Index row_offset(int operand) const {
    Index sum = 0;
    UNROLLED(axis, row_rank) sum += row_[axis] * stride(operand, axis);
    return sum;
  }

  template <Step step = Step::any>
  Index offset(int operand, int v) const {
    Index sum = row_offset(operand);
    UNROLLED(i, rank - row_rank - 1) sum += along_[v][row_rank + i] * stride(operand, row_rank + i);
    return sum + along_[v][rank - 1] *
                     (step == Step::any ? stride(operand, rank - 1) : step == Step::one);
  }

  const Pointers& pointers_;
  const Geometry& geometry_;
  Index row_block_, segment_;
  Index row_[rank]{}, along_[vectors][rank];
  bool has_row_, is_in_row_[vectors];
};

#define EACH(type, name, ...) \
  Held<type> name;            \
  UNROLLED(i, held) name[i] = __VA_ARGS__
#define VALUE(...) [&](int i) { return __VA_ARGS__; }
#define MERGE(name) [](auto a, auto b) { return op::name(a, b); }

__global__ void __launch_bounds__(threads, least_blocks)
    fused(const __grid_constant__ Pointers pointers, const __grid_constant__ Geometry geometry) {
  Thread thread(pointers, geometry);
  await_earlier_kernels();
  PROGRAM
}
