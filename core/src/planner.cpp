#include "core/src/planner.hpp"

#include <algorithm>

namespace tarn {
namespace {

constexpr std::size_t most_cached_plans = 1024;

Planner::Answer make_plan(const Op& asked, Kernel kernel, std::size_t maker) {
  Op op = kernel.rearranged.value_or(asked);
  Signature types = signature(op, kernel);
  return std::make_shared<const Plan::Data>(
      Plan::Data{std::move(op), std::move(kernel), std::move(types), maker});
}

}  // namespace

Planner::Answer Planner::plan(const Op& op) {
  // A Fill's value may be NaN or -0, which the cache's ordering cannot tell from other values.
  if (std::holds_alternative<Fill>(op)) return prepare(op);
  if (std::is_neq(op <=> op)) throw InvalidArgument("a setting of " + to_string(op) + " is NaN");

  const int threads = line_.back().backend->is_host() ? granted_threads() : 0;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = cache_.find(std::tie(threads, op));
    if (found != cache_.end()) {
      found->second.last_use = ++clock_;
      return found->second.answer;
    }
  }
  // Preparing may compile a kernel, so other threads carry on meanwhile.
  Answer answer = prepare(op);
  const std::scoped_lock lock(mutex_);
  if (cache_.size() >= most_cached_plans) {
    cache_.erase(std::ranges::min_element(cache_, {},
                                          [](const auto& item) { return item.second.last_use; }));
  }
  cache_.insert_or_assign({threads, op}, Entry{answer, ++clock_});
  return answer;
}

Planner::Answer Planner::prepare(const Op& op) {
  validate(op);
  if (is_empty(op)) return make_plan(op, {.name = "empty", .run = [](const Buffers&) {}}, 0);
  const auto* backward = std::get_if<PoolBackward>(&op);
  if (backward != nullptr && backward->forward.pooling.kind == PoolKind::max) {
    if (backward->forward.winners == Winners::saved) return backward_from_saved(*backward);
    if (backward->forward.winners == Winners::none) return backward_from_input(*backward);
  }
  return ask(op, 0, line_.size());
}

Planner::Answer Planner::ask(const Op& op, std::size_t first, std::size_t end) const {
  std::string reasons;
  for (std::size_t i = first; i < end; ++i) {
    Prepared prepared = line_[i].backend->prepare(op);
    if (auto* kernel = std::get_if<Kernel>(&prepared)) {
      kernel->name = line_[i].name + ":" + kernel->name;
      return make_plan(op, std::move(*kernel), i);
    }
    reasons +=
        (i == first ? "" : "; ") + line_[i].name + ": " + std::get<Declined>(prepared).reason;
  }
  return Declined{reasons};
}

Planner::Answer Planner::backward_from_saved(const PoolBackward& op) {
  Answer forward = plan(op.forward);
  if (std::holds_alternative<Declined>(forward)) return forward;
  const std::size_t maker = std::get<0>(forward)->maker;
  return ask(op, maker, maker + 1);
}

Planner::Answer Planner::backward_from_input(const PoolBackward& op) {
  PoolBackward saving = op;
  saving.forward.winners = Winners::saved;
  const std::array answers{plan(saving.forward), plan(saving)};
  for (const Answer& answer : answers) {
    if (std::holds_alternative<Declined>(answer)) return answer;
  }
  const auto forward = std::get<0>(answers[0]);
  const auto backward = std::get<0>(answers[1]);

  // Scratch holds y, then the winners, then the two kernels' own scratch.
  const int64_t winners_at = round_up(op.forward.y().bytes(), scratch_alignment);
  const int64_t rest_at = winners_at + round_up(forward->kernel.saved_bytes, scratch_alignment);
  const auto run = [=](const Buffers& buffers) {
    auto* y = static_cast<std::byte*>(buffers.scratch);
    forward->kernel.run({{buffers.in[1]}, {y, y + winners_at}, y + rest_at, buffers.stream});
    backward->kernel.run(
        {{buffers.in[0], y + winners_at}, buffers.out, y + rest_at, buffers.stream});
  };
  return make_plan(op,
                   {.name = forward->kernel.name + "+" + backward->kernel.name,
                    .run = run,
                    .scratch_bytes = rest_at + std::max(forward->kernel.scratch_bytes,
                                                        backward->kernel.scratch_bytes)},
                   forward->maker);
}

}  // namespace tarn
