#include "nn/src/weights/heads.hpp"

#include <utility>

namespace tarn::nn {
namespace {

bool has_other_outputs(const Module& layer, const NamedTensors& stored, const std::string& prefix) {
  const std::string type = layer.type();
  if (!layer.children().empty() || (type != "Linear" && !type.starts_with("Conv"))) return false;
  const int output_axis = type.starts_with("ConvTranspose") ? 1 : 0;
  for (const auto& [name, parameter] : layer.parameters()) {
    const auto found = stored.find(prefix + name);
    const Shape& own = parameter->value.shape();
    if (found == stored.end() || found->second.shape().rank() != own.rank() || own.empty())
      return false;
    Shape shape = found->second.shape();
    const int axis = own.rank() == 1 ? 0 : output_axis;
    if (std::exchange(shape[axis], own[axis]) == own[axis] || shape != own) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> resized_heads(const Module& model, const NamedTensors& stored,
                                       const std::string& prefix) {
  std::vector<std::string> paths;
  if (has_other_outputs(model, stored, prefix)) {
    for (const auto& [name, parameter] : model.parameters()) paths.push_back(prefix + name);
  }
  for (const AnyModule& child : model.children()) {
    for (std::string& path : resized_heads(*child, stored, prefix + child->name() + "."))
      paths.push_back(std::move(path));
  }
  return paths;
}

}  // namespace tarn::nn
