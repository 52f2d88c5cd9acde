#include "nn/src/compile/watched_loss.hpp"

#include <fmt/ranges.h>

#include "core/src/graph/trace.hpp"
#include "nn/src/fingerprint.hpp"
#include "nn/src/modules/bindings.hpp"

namespace tarn::nn {
namespace {

/// The runs between checks double up to this, and as many more for each MiB that a check must read.
constexpr int64_t longest_gap = 64;

/// A NaN in a formula equals nothing, but is no change.
bool are_alike(const Op& a, const Op& b) { return !(a < b) && !(b < a); }

}  // namespace

Loss WatchedLoss::function() {
  if (!loss_) return {};
  return [this](const Tensors& outputs, const Tensors& targets) {
    if (const std::scoped_lock lock(mutex_); !arguments_) {
      const auto types_of = [](const Tensors& tensors) {
        Types types;
        for (const Tensor& x : tensors)
          types.push_back(x.defined() ? std::optional(x.type()) : std::nullopt);
        return types;
      };
      arguments_ = {Trace::active()->device, types_of(outputs), types_of(targets),
                    types_of(current_values(model_.parameters(), nullptr))};
    }
    return loss_(outputs, targets);
  };
}

WatchedLoss::Formula WatchedLoss::traced(const Arguments& arguments) const {
  Trace trace(arguments.device, true);
  const auto inputs = [&](const Types& types) {
    Tensors tensors;
    for (const auto& type : types) tensors.push_back(type ? trace.input(*type) : Tensor());
    return tensors;
  };
  const Tensors outputs = inputs(arguments.outputs);
  const Parameters parameters = model_.parameters();
  if (parameters.size() != arguments.parameters.size())
    throw InvalidArgument("the model's layers have changed since its loss was compiled");
  const Bindings bindings(parameters, inputs(arguments.parameters));
  const Graph graph = trace.finish({loss_(outputs, inputs(arguments.targets))});

  Formula formula;
  Fingerprint rest;
  for (const Node& node : graph.nodes) {
    rest.add(fmt::format("{} {}", node.action.index(), fmt::join(node.inputs, " ")));
    for (const ValueId id : node.outputs) rest.add(to_string(graph.types[id]));
    if (const auto* op = std::get_if<Op>(&node.action)) formula.ops.push_back(*op);
    if (const auto* slice = std::get_if<Slice>(std::get_if<View>(&node.action)))
      rest.add(fmt::format("{} {} {}", slice->axis, slice->first, slice->step));
    if (const auto* constant = std::get_if<Constant>(&node.action)) {
      rest.add_values(constant->values.to(Device()));
      formula.constant_bytes += constant->values.type().bytes();
    }
  }
  formula.checksum = rest.text();
  return formula;
}

void WatchedLoss::before_run() {
  const std::scoped_lock lock(mutex_);
  if (!arguments_ || !first_ || runs_ < next_check_) return;
  const Formula now = traced(*arguments_);
  if (now.checksum != first_->checksum || !std::ranges::equal(now.ops, first_->ops, are_alike))
    throw InvalidArgument(
        "a value that the loss captures has changed since the loss was compiled; pass it as a "
        "further target instead");
  next_check_ = runs_ + std::min(runs_, longest_gap * (1 + (now.constant_bytes >> 20)));
}

void WatchedLoss::after_run() {
  const std::scoped_lock lock(mutex_);
  if (!arguments_ || runs_++ > 0) return;
  try {
    first_ = traced(*arguments_);
  } catch (const Error&) {
    // It cannot be traced alone, as when it reads an activation that a layer kept for it.
    first_.reset();
  }
}

}  // namespace tarn::nn
