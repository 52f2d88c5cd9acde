// Picks the steps of a job.

#include <cmath>
#include <ranges>

#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

/// The dimensions that are pooled, outermost first. There is at least one.
std::vector<int> pooled_dims(const Task& task) {
  std::vector<int> dims;
  for (int dim = 1; dim < inner_dim; ++dim) {
    if (!task.lines[dim].is_identity()) dims.push_back(dim);
  }
  if (dims.empty()) dims.push_back(inner_dim - 1);
  return dims;
}

double taps_in(const Task& task, int first_dim, int last_dim) {
  double taps = 1;
  for (int dim = first_dim; dim <= last_dim; ++dim)
    taps *= static_cast<double>(task.lines[dim].most_taps());
  return taps;
}

/// How many windows read each source.
double overlap(const Line& line) {
  return static_cast<double>(line.most_taps()) * static_cast<double>(line.targets()) /
         static_cast<double>(line.sources());
}

/// The elements after `dim`, in the source or the target, whichever has fewer.
int64_t run_after(const Task& task, int dim) {
  int64_t run = 1;
  for (const Line& line : std::span(task.lines).subspan(dim + 1))
    run *= std::min(line.sources(), line.targets());
  return run;
}

int64_t rows_before(const Task& task, int dim) {
  int64_t rows = 1;
  for (const Line& line : std::span(task.lines).first(dim))
    rows *= std::min(line.sources(), line.targets());
  return rows;
}

/// Sharing merges pays once each cell is in about five windows.
bool can_slide(const Line& line, int64_t lanes) {
  constexpr int64_t most_scratch = int64_t{16} << 20;
  return line.dilation() == 1 && line.period() == 1 && line.most_taps() >= 5 && overlap(line) > 4 &&
         line.most_taps() <= most_scratch / (unroll * lanes * partial_bytes);
}

/// The one method whose lanes lie along the axis, if the windows are long enough for it.
std::optional<Method> method_along(const Task& task, int dim, int64_t lanes) {
  const Line& line = task.lines[dim];
  const auto is_unit = [](const Line& later) {
    return later.sources() == 1 && later.targets() == 1;
  };
  if (task.ranked || !std::ranges::all_of(std::span(task.lines).subspan(dim + 1), is_unit))
    return std::nullopt;
  const int64_t long_enough = std::max<int64_t>(3 * lanes, 16);
  if (line.flow == Line::backward) {
    const bool long_bins = line.axis.adaptive && line.targets() / line.sources() >= long_enough;
    return long_bins ? std::optional(Method::spread) : std::nullopt;
  }
  const bool long_windows = line.dilation() == 1 && line.most_taps() >= long_enough;
  return long_windows && overlap(line) <= 4 ? std::optional(Method::reduce) : std::nullopt;
}

class Builder {
 public:
  Builder(const Task& task, Targets targets) : job_{task, targets, {}, {}} {}

  /// Pools several dimensions in one step.
  void pool_together(int first_dim, int last_dim) {
    for (int dim = first_dim; dim <= last_dim; ++dim) divide(dim);
    job_.steps.push_back(
        {Step::pool, last_dim, first_dim, Method::fold, merge(first_dim, last_dim)});
  }

  void pool(int dim, std::optional<Method> method = {}) {
    divide(dim);
    job_.steps.push_back(
        {Step::pool, dim, dim, method.value_or(method_across(dim)), merge(dim, dim)});
  }

  void rotate(int dim) { job_.steps.push_back({Step::rotate, dim}); }

  std::optional<Job> finish(std::string name) {
    const auto is_pool = [](const Step& step) { return step.kind == Step::pool; };
    std::find_if(job_.steps.rbegin(), job_.steps.rend(), is_pool)->divides = true;
    if (job_.task.factor != 0) job_.steps.push_back({Step::blend});
    job_.name = std::move(name);
    const auto uses = [&](Method method) {
      return std::ranges::count(job_.steps, method, &Step::method) > 0;
    };
    if (uses(Method::slide)) job_.name += "_slide";
    if (uses(Method::stream)) job_.name += "_stream";
    return choose_tile(job_) ? std::optional(job_) : std::nullopt;
  }

 private:
  void divide(int dim) {
    const Line& line = job_.task.lines[dim];
    if (line.flow == Line::backward && line.count != Line::nothing)
      job_.steps.push_back({Step::divide, dim});
  }

  Method method_across(int dim) const {
    const Line& line = job_.task.lines[dim];
    const int64_t lanes = job_.targets.front().lanes;
    if (can_slide(line, lanes)) return Method::slide;
    const bool long_rows = run_after(job_.task, dim) > unroll * lanes;
    return job_.steps.empty() && long_rows && line.most_taps() > 16 ? Method::stream : Method::fold;
  }

  /// A sum may be off by the square root of its terms, in epsilons. The steps share that.
  Merge merge(int first_dim, int last_dim) const {
    const Task& task = job_.task;
    const double share =
        std::sqrt(taps_in(task, 1, 3)) / static_cast<double>(pooled_dims(task).size());
    const bool too_long = !fits_f32(taps_in(task, first_dim, last_dim), share);
    return task.merge == Merge::sum && too_long ? Merge::long_sum : task.merge;
  }

  Job job_;
};

/// Pools one dimension at a time. Those from `rotated_dim` on are pooled in a transposed tile, in
/// which the dimensions before them supply the lanes.
std::optional<Job> separable(const Task& task, Targets targets, std::string name,
                             int rotated_dim = inner_dim, std::optional<Method> last_method = {}) {
  std::vector<int> dims = pooled_dims(task);
  const int last_dim = dims.back();
  // Going inwards shrinks a tile soonest, with the longest runs. But only going outwards meets
  // winners in row-major order, and it keeps a growing tile small for longest.
  const bool outwards = task.merge == Merge::argmax || last_method ||
                        product(task.targets()) > product(task.sources());
  if (outwards) std::ranges::reverse(dims);

  Builder builder(task, targets);
  bool rotated = false;
  for (const int dim : dims) {
    if (rotated != (dim >= rotated_dim)) builder.rotate(rotated ? 0 : rotated_dim);
    rotated = dim >= rotated_dim;
    builder.pool(dim, dim == last_dim ? last_method : std::nullopt);
  }
  if (rotated) builder.rotate(0);
  return builder.finish(std::move(name));
}

/// Whether reading every window whole costs less than handing tiles from step to step.
bool is_light(const Task& task, const std::vector<int>& dims) {
  const double taps = taps_in(task, 1, 3);
  const double reads = taps * static_cast<double>(product(task.targets()));
  const auto cells = static_cast<double>(product(task.sources()) + product(task.targets()));
  return dims.size() > 1 && taps_in(task, 1, dims.back() - 1) <= most_rows && taps <= 32 &&
         reads <= 3.5 * cells;
}

}  // namespace

std::optional<Job> design(const Task& task, Targets targets) {
  const std::vector<int> dims = pooled_dims(task);
  const int64_t lanes = targets.front().lanes;
  const int64_t run = run_after(task, dims.back());

  if (const auto method = method_along(task, dims.back(), lanes))
    return separable(task, targets, method == Method::reduce ? "reduce" : "spread", inner_dim,
                     method);

  if (lanes == 1 || fitting(targets, run).lanes > 1) {
    if (!is_light(task, dims)) return separable(task, targets, "separable");
    Builder builder(task, targets);
    builder.pool_together(dims.front(), dims.back());
    return builder.finish("direct");
  }

  // Too few channels for a vector: lanes come from small planes, or else from rows.
  const int64_t plane =
      std::max(product(task.sources()), product(task.targets())) / task.lines[0].sources();
  const bool small_planes = dims.size() > 1 && plane <= 512 && task.lines[0].sources() >= lanes;
  const int rotated_dim = small_planes ? dims.front() : dims.back();
  if (rows_before(task, rotated_dim) >= lanes) {
    if (auto job = separable(task, targets, small_planes ? "planes" : "rows", rotated_dim))
      return job;
  }
  return separable(task, targets, "narrow");
}

}  // namespace tarn::simd
