// Turns a task into one job, or into two where its windows are best pooled in pieces.

#include "backends/simd/job.hpp"
#include "core/src/scratch.hpp"

namespace tarn::simd {
namespace {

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
  first.exit = {};
  Task second = task;
  second.entry = {};
  second.lines[width_dim].axis = Axis::bins(first.lines[width_dim].axis.output, 1);
  second.ranked = task.merge == Merge::argmax;
  second.weights[width_dim] *= piece;
  return std::array{first, second};
}

/// Of the values or of the winners between two jobs.
int64_t pieces_bytes(const Job& first) {
  return round_up(product(first.task.targets()) * size_of(first.real()), scratch_alignment);
}

}  // namespace

std::optional<Jobs> Jobs::of(const Task& given, Targets targets) {
  const Task task = for_job(given);
  const auto tasks = in_pieces(task);
  std::optional<Job> first = tasks ? design(tasks->front(), targets) : std::nullopt;
  std::optional<Job> last = design(tasks ? tasks->back() : task, targets);
  if (!last || (tasks && !first)) return std::nullopt;
  return Jobs{std::move(first), *std::move(last)};
}

std::string Jobs::name() const { return pieces ? pieces->name + "_in_pieces" : last.name; }

int64_t Jobs::scratch_bytes() const {
  const int64_t own = last.team.scratch_bytes();
  return pieces ? 2 * pieces_bytes(*pieces) + std::max(pieces->team.scratch_bytes(), own) : own;
}

bool Jobs::run(const Cells& from, const Cells& to, void* scratch) const {
  if (!pieces) return last.run(from, to, scratch);
  const int64_t bytes = pieces_bytes(*pieces);
  const Cells between{{scratch, last.real()},
                      {last.task.ranked ? advanced(scratch, bytes) : nullptr, DType::i32}};
  void* rest = advanced(scratch, 2 * bytes);
  return pieces->run(from, between, rest) && last.run(between, to, rest);
}

}  // namespace tarn::simd
