#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "core/src/convert.hpp"
#include "tarn/backend.hpp"

namespace tarn {
namespace {

/// The elements that a thread takes at a time.
constexpr int64_t tile_elements = 8192;

/// Rows or columns of a tile, and the elements from one to the next in x and in y.
struct Steps {
  int64_t count, x, y;
};

using TileCopier = void (*)(const void* x, void* y, Steps rows, Steps columns);

template <class To, class From>
void copy_tile(const void* x, void* y, Steps rows, Steps columns) {
  // A short inner loop costs more than writing with a stride.
  if (columns.count < 8 && rows.count > columns.count) std::swap(rows, columns);
  for (int64_t row = 0; row < rows.count; ++row) {
    const From* from = static_cast<const From*>(x) + row * rows.x;
    To* to = static_cast<To*>(y) + row * rows.y;
    if (std::is_same_v<To, From> && columns.x == 1 && columns.y == 1) {
      std::memmove(static_cast<void*>(to), from, columns.count * sizeof(To));
      continue;
    }
    for (int64_t i = 0; i < columns.count; ++i)
      to[i * columns.y] = convert<To>(from[i * columns.x]);
  }
}

/// Puts the axis that is innermost in x second to last, so that tiles of the last two axes are
/// compact on both sides.
Copy tiled_order(Copy op) {
  for (Shape* values : {&op.shape, &op.x_strides, &op.y_strides})
    values->insert(values->begin(), 2, 1);
  const int rows = op.shape.rank() - 2;
  int closest = rows;
  for (int axis = 2; axis < rows; ++axis) {
    if (std::abs(op.x_strides[axis]) < std::abs(op.x_strides[closest])) closest = axis;
  }
  for (Shape* values : {&op.shape, &op.x_strides, &op.y_strides})
    std::swap((*values)[closest], (*values)[rows]);
  return op;
}

void copy_tiles(const Copy& op, TileCopier copier, const std::byte* x, std::byte* y) {
  const int last = op.shape.rank() - 1;
  const int64_t rows = op.shape[last - 1];
  const int64_t columns = op.shape[last];
  const bool transposes =
      rows > 1 && std::abs(op.x_strides[last]) > std::abs(op.x_strides[last - 1]);
  const int64_t tile_columns = std::min(columns, transposes ? 32 : tile_elements);
  const int64_t tile_rows = tile_elements / tile_columns;
  const int64_t across = ceil_div(columns, tile_columns);
  const int64_t down = ceil_div(rows, tile_rows);
  // Small matrices go several to a tile.
  const int64_t planes = op.shape[last - 2];
  const int64_t tile_planes = std::max<int64_t>(tile_elements / (rows * columns), 1);
  const int64_t deep = ceil_div(planes, tile_planes);
  const int64_t elements = op.shape.elements();
  const int64_t tiles = elements / (planes * rows * columns) * deep * down * across;
  const int64_t x_size = size_of(op.x_dtype);
  const int64_t y_size = size_of(op.y_dtype);

#pragma omp parallel for if (elements > 2 * tile_elements)
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t column = tile % across * tile_columns;
    const int64_t first_row = tile / across % down * tile_rows;
    const int64_t first_plane = tile / across / down % deep * tile_planes;
    int64_t from = column * op.x_strides[last] + first_row * op.x_strides[last - 1];
    int64_t to = column * op.y_strides[last] + first_row * op.y_strides[last - 1];
    int64_t rest = tile / across / down / deep;
    for (int axis = last - 3; axis >= 0; rest /= op.shape[axis--]) {
      from += rest % op.shape[axis] * op.x_strides[axis];
      to += rest % op.shape[axis] * op.y_strides[axis];
    }
    for (int64_t plane = first_plane; plane < std::min(planes, first_plane + tile_planes);
         ++plane) {
      copier(
          x + (from + plane * op.x_strides[last - 2]) * x_size,
          y + (to + plane * op.y_strides[last - 2]) * y_size,
          {std::min(tile_rows, rows - first_row), op.x_strides[last - 1], op.y_strides[last - 1]},
          {std::min(tile_columns, columns - column), op.x_strides[last], op.y_strides[last]});
    }
  }
}

Kernel copy_kernel(const Copy& op) {
  const TileCopier copier = visit_dtype(op.y_dtype, [&]<class To>(To) {
    return visit_dtype(op.x_dtype,
                       []<class From>(From) -> TileCopier { return copy_tile<To, From>; });
  });
  return {.name = "copy",
          .run = [tiled = tiled_order(op.simplified()), copier](const Buffers& buffers) {
            copy_tiles(tiled, copier, static_cast<const std::byte*>(buffers.in[0]),
                       static_cast<std::byte*>(buffers.out[0]));
          }};
}

Kernel fill_kernel(const Fill& op) {
  return {.name = "fill", .run = [op](const Buffers& buffers) {
            visit_dtype(op.y.dtype, [&]<class T>(T) {
              std::fill_n(static_cast<T*>(buffers.out[0]), op.y.shape.elements(),
                          convert<T>(op.value));
            });
          }};
}

/// How far into its first huge page the next large tensor starts. Processors compare only the low
/// bits of addresses at first, so a kernel's loads wait for its own stores if its tensors all start
/// alike. That can halve its speed.
int64_t next_stagger() {
  constexpr unsigned places = 32;
  constexpr int64_t step = 37 * scratch_alignment;
  static std::atomic<unsigned> count;
  return scratch_alignment + 13 * count++ % places * step;
}

/// Where the margin before some memory records the start of its allocation.
void*& block_of(void* memory) { return static_cast<void**>(memory)[-1]; }

}  // namespace

Work Backend::record_tasks(std::vector<Task> tasks) {
  return record([all = std::move(tasks)](Stream stream) {
    for (const Task& task : all) task.work(stream);
  });
}

Prepared HostBackend::prepare(const Op& op) {
  if (const auto* copy = std::get_if<Copy>(&op)) return copy_kernel(*copy);
  if (const auto* fill = std::get_if<Fill>(&op)) return fill_kernel(*fill);
  return Declined{"it has no kernel for this operator"};
}

void* HostBackend::allocate(int64_t bytes) {
  constexpr int64_t huge_page = int64_t{2} << 20;
  const bool large = bytes >= huge_page;
  const int64_t margin = large ? next_stagger() : scratch_alignment;
  const uint64_t whole = static_cast<uint64_t>(bytes) + margin;
  void* block = nullptr;
  if (posix_memalign(&block, large ? huge_page : scratch_alignment, whole) != 0) return nullptr;
  // Only a hint: huge pages spare streaming kernels most of their TLB misses.
  if (large) madvise(block, whole / huge_page * huge_page, MADV_HUGEPAGE);
  void* memory = static_cast<std::byte*>(block) + margin;
  block_of(memory) = block;
  return memory;
}

void HostBackend::release(void* memory) noexcept { std::free(block_of(memory)); }

int64_t HostBackend::reuse_limit() const { return int64_t{1} << 30; }

void HostBackend::upload(void* to, const void* from_host, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from_host, bytes);
}

void HostBackend::download(void* to_host, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to_host, from, bytes);
}

}  // namespace tarn
