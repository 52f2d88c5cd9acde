#include "core/src/planner.hpp"

#include <algorithm>

#include "core/src/ops/pool.hpp"
#include "core/src/scratch.hpp"

namespace tarn {
namespace {

Planner::Answer make_plan(const Op& asked, Kernel kernel, std::size_t maker,
                          bool is_last_resort = false) {
  Op op = kernel.rearranged.value_or(asked);
  Signature types = signature(op, kernel);
  return std::make_shared<const Plan::Data>(
      Plan::Data{std::move(op), std::move(kernel), std::move(types), maker, is_last_resort});
}

/// Pool and PoolBackward have only the kinds and the types that every backend expects.
Op for_backends(Op op) {
  if (auto* backward = std::get_if<PoolBackward>(&op))
    backward->forward = with_maxima(backward->forward);
  const auto* pool = std::get_if<Pool>(&op);
  return pool != nullptr && is_variant(*pool) ? PoolVariant{*pool} : op;
}

}  // namespace

Planner::Answer Planner::plan(const Op& op) {
  // A Fill's value may be NaN or -0, which the cache's ordering cannot tell from other values.
  if (std::holds_alternative<Fill>(op)) return prepare(op);
  if (std::is_neq(op <=> op)) throw InvalidArgument("a setting of " + to_string(op) + " is NaN");

  const int threads = line_.back().backend->is_host() ? granted_threads() : 0;
  return cache_.get(std::tie(threads, op), [&] { return prepare(op); });
}

Planner::Answer Planner::prepare(const Op& op) {
  validate(op);
  if (is_empty(op)) return make_plan(op, {.name = "empty", .run = [](const Buffers&) {}}, 0);
  const auto* backward = std::get_if<PoolBackward>(&op);
  if (backward != nullptr && backward->forward.pooling.has_winners()) {
    if (backward->forward.winners == Winners::saved) return backward_from_saved(*backward);
    if (backward->forward.winners == Winners::none) return backward_from_input(*backward);
  }
  return ask(op, 0, line_.size());
}

Planner::Answer Planner::ask(const Op& op, std::size_t first, std::size_t end) const {
  const Op offered = for_backends(op);
  std::string reasons;
  for (std::size_t i = first; i < end; ++i) {
    Prepared prepared = line_[i].backend->prepare(offered);
    if (auto* kernel = std::get_if<Kernel>(&prepared)) {
      kernel->name = line_[i].name + ":" + kernel->name;
      return make_plan(op, std::move(*kernel), i, i > 0 && line_[i].backend->is_last_resort());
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

  Kernel both{.name = forward->kernel.name + "+" + backward->kernel.name, .run = {}};
  const int64_t y_at = append_scratch(both.scratch_bytes, op.forward.y().bytes());
  const int64_t winners_at = append_scratch(both.scratch_bytes, forward->kernel.saved_bytes);
  const int64_t rest_at = append_scratch(
      both.scratch_bytes, std::max(forward->kernel.scratch_bytes, backward->kernel.scratch_bytes));
  both.run = [=](const Buffers& buffers) {
    const void* dy = buffers.in[0];
    const void* x = buffers.in[1];
    void* winners = advanced(buffers.scratch, winners_at);
    void* rest = advanced(buffers.scratch, rest_at);
    forward->kernel.run({{x}, {advanced(buffers.scratch, y_at), winners}, rest, buffers.stream});
    backward->kernel.run({{dy, winners}, buffers.out, rest, buffers.stream});
  };
  return make_plan(op, std::move(both), forward->maker, forward->is_last_resort);
}

}  // namespace tarn
