#include "backends/cuda/pool/pool.hpp"

#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "tarn/error.hpp"

namespace tarn::cuda {
namespace pool {
namespace {

/// A layer gets kernels of its own for so many image sizes. All further ones share one.
constexpr std::size_t most_fixed_sizes = 4;

/// Remembers the sizes that each layer has met.
class SizeRation {
 public:
  bool allows(const Task& task, const Variant& fixed) {
    Layer layer{static_cast<int64_t>(task.kind),
                static_cast<int64_t>(task.dtype),
                static_cast<int64_t>(task.labels),
                task.backward ? 1 : 0,
                task.channels,
                task.inner()};
    // The windows of loops may follow the size, so they do not tell layers apart.
    for (const Axis& axis : task.axes) {
      if (fixed.design.unrolls_windows())
        layer.insert(layer.end(), {axis.kernel, axis.stride, axis.dilation});
    }
    const Source source = fixed.source(task);
    const std::scoped_lock lock(mutex_);
    std::set<Source>& granted = granted_[layer];
    if (granted.size() < most_fixed_sizes) granted.insert(source);
    return granted.contains(source);
  }

 private:
  using Layer = std::vector<int64_t>;

  std::mutex mutex_;
  std::map<Layer, std::set<Source>> granted_;
};

Kernel rationed_kernel(const Task& task, const Gpu& gpu) {
  static auto* const ration = new SizeRation;
  const Variant fixed = variant_of(task, gpu, true);
  return kernel_of(task, ration->allows(task, fixed) ? fixed : variant_of(task, gpu, false), gpu);
}

/// How many blocks share each window.
int64_t count_parts(const Task& task, const Variant& variant, const Gpu& gpu) {
  const Design& design = variant.design;
  const int64_t length = reach(task.axes[design.split_axis]);
  const auto cells = static_cast<double>(task.product(covered));
  const double batches_each = cells / static_cast<double>(design.team_size() * loop_batch);
  const int64_t to_fit = ceil_div(length, variant.blocks.part_length);
  const auto to_keep_sums_short = static_cast<int64_t>(batches_each / std::sqrt(cells));
  const int64_t to_fill_gpu =
      std::min(4 * gpu.multiprocessors / variant.blocks.boxes(task.planes()),
               static_cast<int64_t>(batches_each / 2));
  return std::min(length, std::max({to_fit, to_keep_sums_short, to_fill_gpu}));
}

bool is_aligned(const void* pointer, int64_t bytes) {
  return (reinterpret_cast<std::uintptr_t>(pointer) &
          (std::min<int64_t>(bytes, chunk_bytes) - 1)) == 0;
}

class LazyFunction {
 public:
  LazyFunction(Gpu gpu, Source source) : gpu_(std::move(gpu)), source_(std::move(source)) {}

  const Function& get() {
    const std::scoped_lock lock(mutex_);
    return function_ ? *function_ : function_.emplace(gpu_, source_);
  }

 private:
  Gpu gpu_;
  Source source_;
  std::mutex mutex_;
  std::optional<Function> function_;
};

class Runner {
 public:
  Runner(const Task& task, const Variant& variant, const Gpu& gpu)
      : launch(task, variant, gpu),
        task_(task),
        vector_lanes_(variant.design.lanes_are_planes ? 1 : variant.design.lanes),
        geometry_(variant.geometry_argument(task)),
        function_(gpu, variant.source(task)),
        unaligned_(std::make_shared<LazyFunction>(gpu, variant.source(task, false))) {}

  Launch launch;

  void operator()(const Buffers& buffers) const {
    Call call = launch.call;
    call.source = buffers.in[0];
    call.target = buffers.out[0];
    call.winners = task_.backward ? buffers.in[1] : buffers.out[1];
    call.x = buffers.in[2];
    call.partials = buffers.scratch;

    const Function& function = takes_vectors(call) ? function_ : unaligned_->get();
    function.launch(launch.grid, buffers.stream, call, geometry_.front());
    if (call.parts == 1) return;
    Grid boxes = launch.grid;
    boxes.blocks /= call.parts;
    call.finishing = true;
    function.launch(boxes, buffers.stream, call, geometry_.front());
  }

 private:
  bool takes_vectors(const Call& call) const {
    const int64_t bytes = vector_lanes_ * size_of(task_.dtype);
    return is_aligned(call.source, bytes) && is_aligned(call.target, bytes) &&
           (task_.labels == Label::none ||
            is_aligned(call.winners, vector_lanes_ * task_.winner_bytes));
  }

  Task task_;
  int64_t vector_lanes_;
  std::vector<std::int32_t> geometry_;
  Function function_;
  /// Pointers that break vectors are rare, so their kernel waits until it is needed.
  std::shared_ptr<LazyFunction> unaligned_;
};

/// Finds the norms again, into scratch, and then spreads the gradient.
Kernel lp_gradient(const PoolBackward& op, const Gpu& gpu) {
  const Task task(op);
  const Kernel norms = rationed_kernel(Task::norms_of(op.forward), gpu);
  const Kernel spread = rationed_kernel(task, gpu);
  const int64_t norms_bytes = round_up(task.outputs() * task.winner_bytes, scratch_alignment);
  const auto run = [=](const Buffers& buffers) {
    auto* scratch = static_cast<std::byte*>(buffers.scratch);
    norms.run({{buffers.in[1]}, {scratch}, scratch + norms_bytes, buffers.stream});
    spread.run({{buffers.in[0], scratch, buffers.in[1]}, buffers.out, nullptr, buffers.stream});
  };
  return {.name = norms.name + "+" + spread.name,
          .run = run,
          .scratch_bytes = norms_bytes + norms.scratch_bytes};
}

}  // namespace

Variant variant_of(const Task& task, const Gpu& gpu, bool fixed) {
  const Design chosen = choose(task, gpu);
  const Design design = fixed ? fitted(chosen, task, gpu) : for_any_size(chosen, task);
  return {design, cut_into_blocks(task, design), fixed};
}

Launch::Launch(const Task& task, const Variant& variant, const Gpu& gpu)
    : call{.planes = task.planes(), .scale = task.scale, .factor = task.factor} {
  const Blocks& blocks = variant.blocks;
  if (variant.design.split_axis != outer) {
    const int64_t length = reach(task.axes[variant.design.split_axis]);
    call.part_length = ceil_div(length, count_parts(task, variant, gpu));
    call.parts = static_cast<int>(ceil_div(length, call.part_length));
  }
  grid = {checked_mul(blocks.boxes(task.planes()), call.parts),
          static_cast<int>(blocks.geometry.threads), static_cast<int>(blocks.shared_bytes)};
  if (call.parts > 1)
    scratch_bytes = grid.blocks * blocks.tiles * middle_bytes(task, variant.design);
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

}  // namespace pool

namespace {

Kernel with_saved_bytes(Kernel kernel, const Pool& op) {
  const pool::Task task(op);
  if (op.winners == Winners::saved) kernel.saved_bytes = task.outputs() * task.winner_bytes;
  return kernel;
}

}  // namespace

Kernel kernel_for(const Gpu& gpu, const Pool& op) {
  return with_saved_bytes(pool::rationed_kernel(pool::Task(op), gpu), op);
}

Kernel kernel_for(const Gpu& gpu, const PoolBackward& op) {
  if (op.forward.pooling.kind == PoolKind::lp) return pool::lp_gradient(op, gpu);
  return with_saved_bytes(pool::rationed_kernel(pool::Task(op), gpu), op.forward);
}

}  // namespace tarn::cuda
