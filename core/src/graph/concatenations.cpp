#include "core/src/graph/concatenations.hpp"

#include <ranges>
#include <set>

namespace tarn {
namespace {

/// Null unless it is an Assemble whose parts fill it.
template <class SomeNode>
auto* as_joining(SomeNode& node) {
  auto* assemble = std::get_if<Assemble>(&node.action);
  return assemble != nullptr && !assemble->filler ? assemble : nullptr;
}

/// Empty unless the parts lie one after another along an axis.
std::optional<int> axis_of(const Assemble& assemble) {
  int64_t end = 0;
  for (const std::vector<Slice>& part : assemble.parts) {
    if (part.size() != 1 || part[0].axis != assemble.parts[0][0].axis || part[0].step != 1 ||
        part[0].first != std::exchange(end, end + part[0].count))
      return std::nullopt;
  }
  return assemble.parts[0][0].axis;
}

}  // namespace

void nest_concatenations(Graph& graph) {
  std::map<std::tuple<int, DType, std::vector<ValueId>>, ValueId> earlier;
  for (Node& node : graph.nodes) {
    Assemble* assemble = as_joining(node);
    const std::optional<int> axis = assemble != nullptr ? axis_of(*assemble) : std::nullopt;
    if (!axis) continue;
    const DType dtype = graph.types[node.outputs[0]].dtype;
    const std::vector<ValueId> parts = node.inputs;
    const auto found = earlier.find({*axis, dtype, {parts.begin(), parts.end() - 1}});
    if (found != earlier.end()) {
      const Slice last = assemble->parts.back()[0];
      node.inputs = {found->second, parts.back()};
      assemble->parts = {{{*axis, 0, last.first}}, {last}};
    }
    earlier[{*axis, dtype, parts}] = node.outputs[0];
  }
}

Assemblies::Assemblies(const Graph& graph) : types_(graph.types) {
  std::set<ValueId> joined;
  for (const Node& node : graph.nodes) {
    const Assemble* assemble = as_joining(node);
    if (assemble == nullptr) continue;
    const ValueId whole = *joined.insert(node.outputs[0]).first;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId part = node.inputs[i];
      if (joined.contains(part) && types_[part].dtype == types_[whole].dtype)
        homes_.emplace(part, Home{whole, assemble->parts[i]});
    }
  }
}

Stored Assemblies::take(ValueId id, MemoryFormat format, Emitter& emitter) {
  std::vector<ValueId> inside;
  ValueId outer = id;
  for (; !early_.contains(outer) && homes_.contains(outer); outer = homes_.at(outer).whole)
    inside.push_back(outer);
  if (!early_.contains(outer))
    early_.emplace(outer, emitter.allocate({types_[outer].shape, types_[outer].dtype, format}));
  for (const ValueId part : std::views::reverse(inside)) {
    Stored place = early_.at(homes_.at(part).whole);
    for (const Slice& slice : homes_.at(part).slices) place.layout = sliced(place.layout, slice);
    early_.emplace(part, std::move(place));
  }
  return std::move(early_.extract(id).mapped());
}

}  // namespace tarn
