// Turns pooling operators into tasks.

#include "backends/simd/backend.hpp"

#include <limits>

#include "backends/builtin.hpp"
#include "backends/simd/gather.hpp"
#include "backends/simd/job.hpp"
#include "backends/simd/products/products.hpp"
#include "backends/simd/scatter.hpp"
#include "backends/simd/stencil.hpp"
#include "backends/simd/winners.hpp"
#include "core/src/ops/fused.hpp"

namespace tarn::simd {
namespace {

/// The same pooling in longer runs: neighbouring axes that are each one window become one axis.
Pooling joined(Pooling pooling) {
  auto& axes = pooling.axes;
  for (int i = 1; i >= 0 && axes[i].is_whole() && axes[2].is_whole(); --i) {
    if (axes[i].input == 1) continue;
    axes[2] = Axis::bins(axes[i].input * axes[2].input, 1);
    axes[i] = {};
  }
  return pooling;
}

/// The cells that every window along `axis` counts, if that is one number.
std::optional<int64_t> even_count(const Axis& axis, bool count_include_pad) {
  if (axis.adaptive) return std::nullopt;
  const Range interior = Line{axis}.interior();
  const bool even =
      count_include_pad ? axis.overhang() == 0 : interior.begin <= 0 && interior.end >= axis.output;
  return even ? std::optional(axis.kernel) : std::nullopt;
}

Task task_for(const Pool& given, Line::Flow flow) {
  Pool op = given;
  // With a few channels, only the rows of the plane are long enough for vectors.
  if (op.inner() == 1 || op.inner() >= 8) op.pooling = joined(op.pooling);
  const Pooling& pooling = op.pooling;
  Task task{.lines = {Line{Axis::idle(op.outer())}, {}, {}, {}, Line{Axis::idle(op.inner())}}};
  for (int i = 0; i < 3; ++i) {
    Line& line = task.lines[i + 1] = {pooling.axes[i], flow};
    if (pooling.kind == PoolKind::max || pooling.divisor_override != 0) continue;
    if (const auto count = even_count(line.axis, pooling.count_include_pad)) {
      task.divisor *= static_cast<float>(*count);
    } else {
      line.count = pooling.count_include_pad ? Line::padded_cells : Line::real_cells;
    }
  }
  if (pooling.divisor_override != 0) task.divisor = static_cast<float>(pooling.divisor_override);
  if (pooling.kind == PoolKind::max) task.merge = Merge::max;
  if (op.winners != Winners::none) {
    const WinnerCode code(op);
    task.merge = Merge::argmax;
    std::ranges::copy(code.weights, task.weights.begin() + 1);
    if (op.winners != Winners::saved)
      std::ranges::copy(code.pitches, task.index_pitches.begin() + 1);
  }
  return task;
}

/// The same task, in the form that suits a job's steps.
Task for_job(Task task) {
  // A line that its windows tile is so many short lines, which are read in memory order.
  Axis& width = task.lines[width_dim].axis;
  const bool only_width = task.lines[1].is_identity() && task.lines[2].is_identity();
  const bool tiled = !width.adaptive && width.before == 0 && width.span() == width.kernel &&
                     width.stride == width.kernel && width.input == width.output * width.kernel;
  if (only_width && tiled && task.lines[inner_dim].sources() == 1 &&
      task.index_pitches == Extents{}) {
    task.lines[outer_dim] =
        Line{Axis::idle(task.lines[outer_dim].sources() * task.lines[1].sources() *
                        task.lines[2].sources() * width.output)};
    task.lines[1] = task.lines[2] = {};
    width = Axis::bins(width.kernel, 1);
  }
  // All the cells of a whole axis have the same window, as those of a bin do.
  if (task.lines[width_dim].flow == Line::backward && width.is_whole() && width.input > 1)
    width.adaptive = true;
  return task;
}

Cells input_of(const Buffers& buffers, DType dtype) {
  return {{const_cast<void*>(buffers.in[0]), dtype}};
}

/// A few long windows make too few tiles to share among threads. So a first task pools fixed
/// pieces of them, and a second one pools the pieces.
std::optional<std::array<Task, 2>> in_pieces(const Task& task) {
  constexpr int64_t enough_tiles = 32;
  constexpr int64_t least_elements = 32768;
  const Axis& width = task.lines[width_dim].axis;
  const int64_t inner = task.targets()[inner_dim];
  const int64_t windows = product(task.targets()) / inner;
  if (task.lines[width_dim].flow != Line::forward || !width.is_whole() ||
      !task.lines[1].is_identity() || !task.lines[2].is_identity())
    return std::nullopt;
  const int64_t pieces =
      std::min({enough_tiles / windows, width.input * inner / least_elements, width.input / 64});
  if (pieces < 2) return std::nullopt;

  const int64_t piece = ceil_div(width.input, pieces);
  Task first = task;
  first.lines[width_dim].axis =
      Axis::sliding({.input = width.input, .kernel = piece, .stride = piece}, true);
  first.divisor = 1;
  first.index_pitches = {};
  Task second = task;
  second.lines[width_dim].axis = Axis::bins(first.lines[width_dim].axis.output, 1);
  second.ranked = task.merge == Merge::argmax;
  second.weights[width_dim] *= piece;
  return std::array{first, second};
}

Kernel one_job(const Job& job, DType dtype, DType winner_dtype) {
  const bool has_winners = job.task.merge == Merge::argmax;
  return {.name = job.name,
          .run =
              [=](const Buffers& buffers) {
                job.run(input_of(buffers, dtype),
                        {{buffers.out[0], dtype},
                         {has_winners ? buffers.out[1] : nullptr, winner_dtype}},
                        buffers.scratch);
              },
          .scratch_bytes = job.team.scratch_bytes()};
}

Kernel two_jobs(const Job& first, const Job& second, DType dtype, DType winner_dtype) {
  const int64_t bytes =
      round_up(product(first.task.targets()) * size_of(DType::f32), scratch_alignment);
  const bool has_winners = second.task.ranked;
  return {
      .name = first.name + "_in_pieces",
      .run =
          [=](const Buffers& buffers) {
            auto* scratch = static_cast<std::byte*>(buffers.scratch);
            const Cells pieces{{scratch}, {has_winners ? scratch + bytes : nullptr, DType::i32}};
            first.run(input_of(buffers, dtype), pieces, scratch + 2 * bytes);
            second.run(
                pieces,
                {{buffers.out[0], dtype}, {has_winners ? buffers.out[1] : nullptr, winner_dtype}},
                scratch + 2 * bytes);
          },
      .scratch_bytes =
          2 * bytes + std::max(first.team.scratch_bytes(), second.team.scratch_bytes())};
}

/// The winners are an output, unless it is the gradient of a maximum.
Kernel one_stencil(Stencil made, DType dtype, DType winner_dtype) {
  const auto stencil = std::make_shared<const Stencil>(std::move(made));
  return {.name = stencil->chunks.empty() ? "stencil" : "stencil_in_chunks",
          .run = [=](const Buffers& buffers) {
            Cells from = input_of(buffers, dtype);
            Cells to{{buffers.out[0], dtype}};
            if (stencil->sums_winners) from.winners = {const_cast<void*>(buffers.in[1]), DType::u8};
            if (stencil->merge == Merge::argmax) to.winners = {buffers.out[1], winner_dtype};
            stencil->run(from, to);
          }};
}

Kernel scattering(const Scatter& scatter) {
  return {.name = "scatter",
          .run = [scatter](const Buffers& buffers) { scatter.run(buffers); },
          .scratch_bytes = scatter.team.scratch_bytes()};
}

std::optional<Declined> objection(const Pool& op) {
  if (op.pooling.kind == PoolKind::lp) return Declined{"it has no Lp pooling"};
  if (op.x.dtype == DType::f64) return Declined{"it has no f64 kernels"};
  return std::nullopt;
}

Declined too_large() { return {"one window needs more scratch than a thread may take"}; }

Prepared in_jobs(const Task& given, DType dtype, DType winner_dtype, Targets targets) {
  const Task task = for_job(given);
  const auto tasks = in_pieces(task);
  const std::optional<Job> first = design(tasks ? tasks->front() : task, targets);
  const std::optional<Job> second = tasks ? design(tasks->back(), targets) : first;
  if (!first || !second) return too_large();
  return tasks ? two_jobs(*first, *second, dtype, winner_dtype)
               : one_job(*first, dtype, winner_dtype);
}

Prepared saving(const Pool& op, Prepared prepared) {
  if (auto* kernel = std::get_if<Kernel>(&prepared))
    kernel->saved_bytes = WinnerCode(op).saved_bytes(op);
  return prepared;
}

/// Whether it changes between floating-point types along runs that vectors can take.
bool converts_rows(const Copy& op) {
  const Copy copy = op.simplified();
  return copy.x_dtype != copy.y_dtype && at_least_f32(copy.x_dtype) == DType::f32 &&
         at_least_f32(copy.y_dtype) == DType::f32 && copy.x_strides.back() == 1 &&
         copy.y_strides.back() == 1;
}

class Simd final : public HostBackend {
 public:
  Simd(Targets targets, bool with_stencils) : targets_(targets), with_stencils_(with_stencils) {}

  std::string description() const override {
    return std::string("vector kernels on Highway, ") + targets_.front().name;
  }

  Prepared prepare(const Op& op) override {
    if (const auto* pool = std::get_if<Pool>(&op)) return forward(*pool);
    if (const auto* pool = std::get_if<PoolBackward>(&op)) return backward(*pool);
    if (const auto* fused = std::get_if<Fused>(&op))
      return program_kernel(*fused, targets_.front());
    if (std::optional<Prepared> product = product_kernel(op, targets_.front())) return *product;
    if (const auto* gather = std::get_if<Gather>(&op)) return kernel_for(*gather);
    if (const auto* scatter = std::get_if<ScatterAdd>(&op)) return kernel_for(*scatter);
    if (const auto* put = std::get_if<Put>(&op)) return kernel_for(*put);
    if (const auto* copy = std::get_if<Copy>(&op); copy != nullptr && converts_rows(*copy))
      return prepare(as_fused(*copy));
    return HostBackend::prepare(op);
  }

 private:
  Prepared forward(const Pool& op) const {
    if (auto declined = objection(op)) return *declined;
    const WinnerCode code(op);
    if (op.winners != Winners::none && code.largest() > std::numeric_limits<std::uint32_t>::max())
      return Declined{"its winners lie within 2^32 cells of their window's start"};

    const auto task = task_for(op, Line::forward);
    std::optional<Stencil> stencil = stencil_if_wanted(task);
    return saving(op, stencil ? one_stencil(*std::move(stencil), op.x.dtype, code.dtype)
                              : in_jobs(task, op.x.dtype, code.dtype, targets_));
  }

  Prepared backward(const PoolBackward& op) const {
    const Pool& pool = op.forward;
    if (auto declined = objection(pool)) return *declined;
    auto task = task_for(pool, Line::backward);
    task.factor = static_cast<float>(op.factor);
    const bool is_max = pool.pooling.kind == PoolKind::max;
    if (!is_max || WinnerCode(pool).dtype == DType::u8) {
      if (std::optional<Stencil> stencil = stencil_if_wanted(task))
        return saving(pool, one_stencil(*std::move(stencil), pool.x.dtype, DType::u8));
    }
    return is_max ? saving(pool, scattering(Scatter(op, targets_)))
                  : in_jobs(task, pool.x.dtype, DType::u8, targets_);
  }

  std::optional<Stencil> stencil_if_wanted(const simd::Task& task) const {
    return with_stencils_ ? stencil_for(task, targets_) : std::nullopt;
  }

  Targets targets_;
  bool with_stencils_;
};

}  // namespace

std::shared_ptr<Backend> open_with(Targets targets, bool with_stencils) {
  return std::make_shared<Simd>(targets, with_stencils);
}

std::shared_ptr<Backend> open() { return open_with(supported_targets()); }

}  // namespace tarn::simd
