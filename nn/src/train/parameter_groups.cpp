#include "nn/src/train/parameter_groups.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/src/text.hpp"
#include "nn/src/modules/bindings.hpp"

namespace tarn::nn {
namespace {

bool includes(const ParameterGroup& group, const std::string& path, const Parameter& parameter) {
  const bool is_of_kind = group.only == "all" ||
                          (group.only.starts_with("norms") && parameter.at_least_f32) ||
                          (group.only.ends_with("biases") && path.ends_with("bias"));
  return is_of_kind && (fnmatch(group.match.c_str(), path.c_str(), 0) == 0 ||
                        fnmatch((group.match + ".*").c_str(), path.c_str(), 0) == 0);
}

[[noreturn]] void throw_unmatched(const ParameterGroup& group, const Parameters& parameters) {
  std::vector<std::string> layers;
  for (const auto& [path, parameter] : parameters) {
    const std::string layer = path.substr(0, path.find('.'));
    if (std::ranges::count(layers, layer) == 0) layers.push_back(layer);
  }
  throw InvalidArgument(fmt::format("the group {} matches {}{}", in_quotes(group.match),
                                    group.only == "all" ? "no parameter" : "no " + group.only,
                                    group.only == "all" ? suggestion(group.match, layers) : ""));
}

}  // namespace

std::vector<Treatment> treatments(const Module& model, const std::vector<ParameterGroup>& groups,
                                  double weight_decay) {
  const Parameters parameters = model.parameters();
  std::vector<Treatment> all;
  for (const auto& [path, parameter] : parameters)
    all.push_back({path, parameter->learned, weight_decay});
  for (const ParameterGroup& group : groups) {
    group.check();
    bool has_match = false;
    for (std::size_t i = 0; i < all.size(); ++i) {
      Treatment& own = all[i];
      if (!includes(group, own.path, *parameters[i].second)) continue;
      has_match = true;
      own.is_frozen = group.frozen.value_or(own.is_frozen);
      own.lr_factor = group.lr_factor.value_or(own.lr_factor);
      own.weight_decay = group.weight_decay.value_or(own.weight_decay);
    }
    if (!has_match) throw_unmatched(group, parameters);
  }
  return all;
}

}  // namespace tarn::nn
