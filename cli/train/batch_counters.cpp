#include "cli/train/batch_counters.hpp"

#include "core/src/files/json.hpp"
#include "nn/src/train/parameter_groups.hpp"

namespace tarn::cli {
namespace {

constexpr const char* counter_name = "num_batches_tracked";

}  // namespace

BatchCounters::BatchCounters(const nn::Module& model,
                             const std::vector<nn::ParameterGroup>& groups) {
  find(model, "");
  for (const nn::Treatment& own : nn::treatments(model, groups, 0)) {
    const auto found = counters_.find(own.path.substr(0, own.path.rfind('.') + 1) + counter_name);
    if (found != counters_.end() && !own.is_learned && own.is_frozen) found->second.counts = false;
  }
}

void BatchCounters::find(const nn::Module& module, const std::string& prefix) {
  for (const nn::AnyModule& child : module.children()) find(*child, prefix + child->name() + ".");
  // An instance norm has one too, which stays at 0.
  const bool counts = module.type().starts_with("BatchNorm");
  if (!counts && !module.type().starts_with("InstanceNorm")) return;
  for (const auto& [name, parameter] : module.parameters()) {
    if (name == "running_mean") counters_[prefix + counter_name] = {counts};
  }
}

void BatchCounters::start_from(const NamedTensors& weights) {
  for (auto& [path, counter] : counters_) {
    const auto found = weights.find(path);
    if (found != weights.end() && found->second.shape().elements() == 1)
      counter.start = found->second.to_vector<int64_t>()[0];
  }
}

void BatchCounters::add_to(NamedTensors& weights, int64_t steps) const {
  for (const auto& [path, counter] : counters_) {
    // As unsigned numbers, since a file may hold any start.
    const std::uint64_t count =
        static_cast<std::uint64_t>(counter.start) + (counter.counts ? steps : 0);
    weights[path] = Tensor::from<int64_t>({}, {static_cast<int64_t>(count)});
  }
}

std::string BatchCounters::to_json() const {
  Json starts = Json::array();
  for (const auto& [path, counter] : counters_) starts.push_back(counter.start);
  return starts.dump();
}

void BatchCounters::start_from_json(std::string_view json) {
  const Json starts = parse_json(json);
  if (!starts.is_array() || starts.size() != counters_.size())
    throw InvalidArgument("the checkpoint is damaged: its counts of batches do not fit the model");
  auto start = starts.begin();
  for (auto& [path, counter] : counters_) counter.start = whole_number(*start++);
}

}  // namespace tarn::cli
