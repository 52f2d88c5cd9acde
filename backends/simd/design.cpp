// Picks the steps of a job.

#include <cmath>

#include "backends/simd/job.hpp"

namespace tarn::simd {
namespace {

/// The dimensions that are pooled, outermost first. There is at least one.
std::vector<int> pooled_dims(const Task& task) {
  std::vector<int> dims;
  for (int dim = 1; dim < inner_dim; ++dim) {
    if (!task.lines[dim].is_identity()) dims.push_back(dim);
  }
  if (dims.empty()) dims.push_back(width_dim);
  return dims;
}

/// The fewest elements that these dimensions have at any step.
int64_t fewest(std::span<const Line> lines) {
  int64_t elements = 1;
  for (const Line& line : lines) elements *= std::min(line.sources(), line.targets());
  return elements;
}

int64_t rows_before(const Task& task, int dim) { return fewest(std::span(task.lines).first(dim)); }
int64_t run_after(const Task& task, int dim) {
  return fewest(std::span(task.lines).subspan(dim + 1));
}

bool grows(const Task& task) { return product(task.targets()) > product(task.sources()); }

/// Sharing merges pays once each cell is in enough windows: more for sums, whose merges are cheap.
bool should_slide(const Line& line, Merge merge) {
  constexpr int64_t longest = 1 << 16;
  return line.dilation() == 1 && line.period() == 1 && line.most_taps() <= longest &&
         line.overlap() > (merge == Merge::sum ? 9 : 5);
}

/// Whether the cells of a window are adjacent, and enough for a few vectors.
bool has_long_windows(const Task& task, int dim, int64_t lanes) {
  const Line& line = task.lines[dim];
  const int64_t enough = std::max<int64_t>(3 * lanes, 16);
  if (task.ranked || run_after(task, dim) > 1) return false;
  if (line.flow == Line::backward)
    return line.axis.adaptive && line.targets() / line.sources() >= enough;
  return line.dilation() == 1 && line.most_taps() >= enough && line.overlap() <= 4;
}

/// Whether neighbouring windows can fill the lanes, with few left over at the edges.
bool has_close_windows(const Task& task, int dim, int64_t lanes) {
  const Line& line = task.lines[dim];
  const int64_t run = run_after(task, dim);
  const int64_t interior = length(clamped(line.interior(), {0, line.targets()}));
  const bool halves = line.axis.stride == 2 && line.flow == Line::forward && run == 1;
  return (line.axis.stride == 1 || halves) && !should_slide(line, task.merge) &&
         interior * run >= lanes && (line.targets() - interior) * 10 <= interior;
}

bool has_small_planes(const Task& task, int64_t lanes) {
  const int64_t planes = task.lines[outer_dim].sources();
  return planes >= lanes &&
         std::max(product(task.sources()), product(task.targets())) / planes <= 512;
}

/// Writes out the steps of each design.
class Builder {
 public:
  Builder(const Task& task, Targets targets)
      : task_(task), targets_(targets), dims_(pooled_dims(task)) {}

  /// One dimension at a time. Those from `rotated_dim` on are pooled in a transposed tile, in which
  /// the dimensions before them supply the lanes. `last_method` is for the innermost dimension.
  std::optional<Job> separable(std::string name, int rotated_dim = inner_dim,
                               std::optional<Method> last_method = {}) {
    std::vector<int> order = dims_;
    // Going inwards shrinks a tile soonest, with the longest runs. But only going outwards meets
    // winners in row-major order, and it keeps a growing tile small for longest.
    if (task_.merge == Merge::argmax || last_method == Method::reduce || grows(task_))
      std::ranges::reverse(order);

    bool rotated = false;
    for (const int dim : order) {
      if (rotated != (dim >= rotated_dim))
        steps_.push_back({Step::rotate, rotated ? 0 : rotated_dim});
      rotated = dim >= rotated_dim;
      divide(dim);
      pool(dim, dim == dims_.back() && last_method ? *last_method : method_for(dim));
    }
    // A tile with one cell in each row is the same either way round.
    const Extents extents = task_.targets();
    if (rotated && product(std::span(extents).subspan(rotated_dim)) > 1)
      steps_.push_back({Step::rotate, 0});
    return finish(std::move(name));
  }

 private:
  void pool(int dim, Method method) {
    // A sum may be off by the square root of its terms, in epsilons. The steps share that.
    const double share = std::sqrt(task_.taps()) / static_cast<double>(dims_.size());
    const double taps = static_cast<double>(task_.lines[dim].most_taps());
    const double chain = method == Method::stream ? taps / 2 + 1 : taps;
    const bool too_long =
        task_.merge == Merge::sum && targets_.front().real == DType::f32 && !fits_f32(chain, share);
    steps_.push_back({Step::pool, dim, method, too_long ? Merge::long_sum : task_.merge});
  }

  /// Gradients are divided before they are summed if the divisor varies, or if they are far fewer.
  void divide(int dim) {
    const Line& line = task_.lines[dim];
    const bool early =
        !divided_ && task_.divisor != 1 && product(task_.targets()) >= 2 * product(task_.sources());
    if (line.flow != Line::backward || (line.count == Line::nothing && !early)) return;
    steps_.push_back({.kind = Step::divide, .dim = dim, .divides = !std::exchange(divided_, true)});
  }

  Method method_for(int dim) const {
    const Line& line = task_.lines[dim];
    if (should_slide(line, task_.merge)) return Method::slide;
    // Short runs of overlapping windows are better merged side by side, in registers.
    const int64_t run = run_after(task_, dim);
    const bool suits_run = run > most_unroll * targets_.front().lanes ||
                           (fitting(targets_, run).lanes > 1 && line.overlap() < 1.5);
    return steps_.empty() && suits_run && line.most_taps() > 16 ? Method::stream : Method::fold;
  }

  std::optional<Job> finish(std::string name) {
    const auto pools = [](const Step& step) { return step.kind == Step::pool; };
    if (!divided_) std::find_if(steps_.rbegin(), steps_.rend(), pools)->divides = true;
    if (task_.factor != 0 || task_.exit.kind != Conversion::none) steps_.push_back({Step::leave});
    if (std::ranges::count(steps_, Method::slide, &Step::method) > 0) name += "_slide";
    if (std::ranges::count(steps_, Method::stream, &Step::method) > 0) name += "_stream";
    Job job{task_, targets_, std::move(name), steps_};
    return choose_tile(job) ? std::optional(job) : std::nullopt;
  }

  Task task_;
  Targets targets_;
  std::vector<int> dims_;
  std::vector<Step> steps_;
  bool divided_ = false;
};

}  // namespace

std::optional<Job> design(const Task& task, Targets targets) {
  const std::vector<int> dims = pooled_dims(task);
  const int last_dim = dims.back();
  const int64_t lanes = targets.front().lanes;
  Builder build(task, targets);

  if (has_long_windows(task, last_dim, lanes)) {
    return task.lines[last_dim].flow == Line::forward
               ? build.separable("reduce", inner_dim, Method::reduce)
               : build.separable("spread", inner_dim, Method::spread);
  }
  // The channels fill a vector.
  if (lanes == 1 || fitting(targets, run_after(task, last_dim)).lanes > 1)
    return build.separable("separable");

  // They do not, so the lanes come from neighbouring windows, from planes or from rows.
  if (has_close_windows(task, last_dim, lanes)) return build.separable("shifted");
  if (dims.size() > 1 && has_small_planes(task, lanes))
    return build.separable("planes", dims.front());
  if (rows_before(task, last_dim) >= lanes) {
    if (auto job = Builder(build).separable("rows", last_dim)) return job;
  }
  return build.separable("narrow");
}

}  // namespace tarn::simd
