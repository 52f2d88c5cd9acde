// PyTorch's newer exporter lists a node's modules in its metadata. Other exporters put them into
// its name, as in "/layer1/layer1.0/conv1/Conv".

#include "nn/src/onnx/names.hpp"

namespace tarn::nn::onnx {
namespace {

enum NodeProto : std::uint8_t { input = 1, output = 2, name = 3, op_type = 4, metadata_props = 9 };

constexpr std::size_t deepest_path = 16;

/// The last piece takes whatever is too deep.
std::vector<std::string_view> pieces(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> all;
  for (std::size_t end = 0;
       all.size() + 1 < deepest_path && (end = text.find(separator)) != std::string_view::npos;
       text.remove_prefix(end + separator.size()))
    all.push_back(text.substr(0, end));
  all.push_back(text);
  return all;
}

/// From a list of strings as Python prints it.
std::vector<std::string_view> listed(const Message& node, std::string_view key) {
  const std::string_view text = node.entry(metadata_props, key).value_or("");
  if (text.size() < 4) return {};
  return pieces(text.substr(2, text.size() - 4), "', '");
}

/// A convolution into which the exporter folded a norm has the norm's name, but its own weight's.
void name_after_weight(const Message& node, std::string_view& module, std::string_view& type) {
  constexpr std::string_view suffix = ".weight";
  const std::vector<std::string_view> inputs = node.texts(input);
  if (node.text(op_type).starts_with("Conv") && type.find("BatchNorm") != std::string_view::npos &&
      inputs.size() > 1 && inputs[1].ends_with(suffix))
    module = inputs[1].substr(0, inputs[1].size() - suffix.size());
}

}  // namespace

std::vector<Scope> path_of(const Message& node) {
  std::vector<std::string_view> names = listed(node, "pkg.torch.onnx.name_scopes");
  std::vector<std::string_view> types = listed(node, "pkg.torch.onnx.class_hierarchy");
  if (names.empty()) names = pieces(node.text(name), "/");
  types.resize(names.size());
  if (names.size() > 1) name_after_weight(node, names.end()[-2], types.end()[-2]);

  std::vector<Scope> path;
  std::string parent;
  for (std::size_t i = 0; i < names.size(); ++i) {
    // A module's name may repeat those above it.
    const std::string_view own = names[i].substr(names[i].starts_with(parent) ? parent.size() : 0);
    if (own.empty()) continue;
    path.push_back({std::string(own), std::string(types[i].substr(types[i].rfind('.') + 1))});
    parent = std::string(names[i]) + ".";
  }
  if (path.empty()) path.push_back({std::string(node.text(op_type))});
  return path;
}

}  // namespace tarn::nn::onnx
