#include "backends/cuda/pool/runner.hpp"

#include <cmath>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/pool/geometry.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda::pool {
namespace {

/// How many blocks share each window.
int64_t count_parts(const Task& task, const Variant& variant, const Gpu& gpu) {
  const Design& design = variant.design;
  const int64_t length = reach(task.axes[design.split_axis]);
  const auto cells = static_cast<double>(task.product(covered));
  const double batches_each = cells / static_cast<double>(design.team_size() * loop_batch);
  const int64_t to_fit = variant.blocks.box.parts;
  const auto to_keep_sums_short = static_cast<int64_t>(batches_each / std::sqrt(cells));
  // The second launch takes a while too, so blocks that already keep the GPU busy stay whole.
  const int64_t boxes = variant.blocks.boxes(task.planes());
  const int64_t to_fill_gpu =
      2 * boxes >= 3 * gpu.multiprocessors
          ? 1
          : std::min(4 * gpu.multiprocessors / boxes, static_cast<int64_t>(batches_each / 2));
  return std::min(length, std::max({to_fit, to_keep_sums_short, to_fill_gpu}));
}

/// A walk that reads its cells in place can lose a tenth of its speed by starting early.
bool starts_early(const Design& design, const Gpu& gpu) {
  return gpu.architecture >= 90 && (design.method != Method::walk || design.is_staged());
}

class Runner {
 public:
  Runner(const Task& task, const Variant& variant, const Gpu& gpu)
      : launch(task, variant, gpu),
        task_(task),
        vector_lanes_(variant.design.lanes_are_planes ? 1 : variant.design.lanes),
        geometry_(
            as_argument(geometry_of(task, variant.design, variant.blocks), task.needs_64_bits())),
        function_(gpu, variant.source(task)),
        unaligned_(gpu, variant.source(task, false)) {}

  Launch launch;

  void operator()(const Buffers& buffers) const {
    Call call = launch.call;
    call.source = buffers.in[0];
    call.target = buffers.out[0];
    call.winners = task_.backward ? buffers.in[1] : buffers.out[1];
    call.x = buffers.in[2];
    call.partials = buffers.scratch;

    const Function& function = takes_vectors(call) ? function_ : unaligned_.get();
    function.launch(launch.grid, buffers.stream, call, geometry_.front());
    if (call.parts == 1) return;
    Grid boxes = launch.grid;
    boxes.blocks /= call.parts;
    call.finishing = true;
    function.launch(boxes, buffers.stream, call, geometry_.front());
  }

 private:
  bool takes_vectors(const Call& call) const {
    return is_aligned(call.source, vector_lanes_ * size_of(task_.dtype)) &&
           is_aligned(call.target, vector_lanes_ * size_of(task_.result_dtype)) &&
           (task_.labels == Label::none ||
            is_aligned(call.winners, vector_lanes_ * task_.winner_bytes));
  }

  Task task_;
  int64_t vector_lanes_;
  std::vector<std::int32_t> geometry_;
  Function function_;
  /// Pointers that break vectors are rare, so their kernel waits until it is needed.
  LazyFunction unaligned_;
};

}  // namespace

Variant variant_of(const Task& task, const Gpu& gpu, bool fixed) {
  const Design chosen = choose(task, gpu);
  const Design design = fixed ? fitted(chosen, task, gpu) : for_any_size(chosen, task);
  return {design, cut_into_blocks(task, design), fixed};
}

Launch::Launch(const Task& task, const Variant& variant, const Gpu& gpu)
    : call{.planes = task.planes(),
           .scale = task.scale,
           .factor = task.factor,
           .grid = task.grid,
           .grid_step = 1 / task.grid} {
  const Blocks& blocks = variant.blocks;
  if (variant.design.split_axis != outer) {
    const int64_t length = reach(task.axes[variant.design.split_axis]);
    call.part_length = ceil_div(length, count_parts(task, variant, gpu));
    call.parts = static_cast<int>(ceil_div(length, call.part_length));
  }
  grid = {checked_mul(blocks.boxes(task.planes()), call.parts),
          static_cast<int>(blocks.workers.threads), static_cast<int>(blocks.shared.bytes),
          starts_early(variant.design, gpu)};
  if (call.parts > 1)
    scratch_bytes =
        grid.blocks * product(blocks.workers.tiles) * middle_bytes(task, variant.design);
}

Kernel kernel_of(const Task& task, const Variant& variant, const Gpu& gpu) {
  const Runner runner(task, variant, gpu);
  if (runner.launch.grid.blocks > Grid::most_blocks) {
    throw Unsupported("this pooling needs more blocks than a GPU can launch; split the batch");
  }
  return {.name = variant.design.name(task) + (runner.launch.call.parts > 1 ? "_split" : ""),
          .run = runner,
          .scratch_bytes = runner.launch.scratch_bytes};
}

}  // namespace tarn::cuda::pool
