#include "tarn/nn/model_file.hpp"

#include <fmt/ranges.h>

#include "core/src/files/file.hpp"
#include "core/src/files/pictures/picture.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/model_file/builder.hpp"
#include "nn/src/model_file/pictures.hpp"
#include "nn/src/model_file/recipe.hpp"
#include "nn/src/model_file/sections.hpp"
#include "tarn/nn/containers.hpp"
#include "tarn/nn/onnx.hpp"
#include "tarn/nn/summary.hpp"

namespace tarn::nn {
namespace {

/// `, "key": [names]`, with null for an empty name.
std::string names_json(std::string_view key, const std::vector<std::string>& names) {
  std::vector<std::string> texts;
  texts.reserve(names.size());
  for (const std::string& name : names) texts.push_back(name.empty() ? "null" : json_string(name));
  return fmt::format(R"(, "{}": [{}])", key, fmt::join(texts, ", "));
}

/// One layer to a line. `extra` follows the name.
std::string layer_json(const Module& module, const std::string& indent,
                       const std::string& extra = "") {
  std::string text = R"({"type": )" + json_string(module.type());
  if (!module.name().empty()) text += R"(, "name": )" + json_string(module.name());
  text += extra;
  if (const std::vector<Setting> settings = module.settings(); !settings.empty())
    text += ", " + json_members(settings, ", ");
  if (dynamic_cast<const Container*>(&module) == nullptr) return text + "}";

  const auto* graph = dynamic_cast<const Graph*>(&module);
  if (graph != nullptr)
    text +=
        names_json("inputs", graph->input_names()) + names_json("outputs", graph->output_names());
  const auto* residual = dynamic_cast<const Residual*>(&module);
  const std::string deeper = indent + "  ";
  std::string list;
  std::string roles;
  for (const AnyModule& child : module.children()) {
    if (residual != nullptr &&
        (&*child == residual->shortcut() || &*child == residual->activation())) {
      roles += fmt::format(",\n{}\"{}\": {}", deeper,
                           &*child == residual->shortcut() ? "shortcut" : "activation",
                           layer_json(*child, deeper));
    } else {
      const Graph::Sources* sources = graph != nullptr ? graph->sources_of(*child) : nullptr;
      list += (list.empty() ? "\n" : ",\n") + deeper +
              layer_json(*child, deeper, sources != nullptr ? names_json("from", *sources) : "");
    }
  }
  return fmt::format(R"({}, "{}": [{}]{}}})", text,
                     module.type() == "Concat" ? "branches" : "layers", list, roles);
}

/// The input channels of the first layer that states them, or 0.
int64_t stated_channels(const Module& module) {
  for (const Setting& setting : module.settings()) {
    if (setting.key == "in_channels" || setting.key == "num_features")
      return whole_number(parse_json(setting.json));
  }
  for (const AnyModule& child : module.children()) {
    if (const int64_t channels = stated_channels(*child)) return channels;
  }
  return 0;
}

/// The channels with which a picture of that shape gets furthest through the model.
int64_t fitting_channels(const ModelFile& file, Shape shape) {
  int64_t stated = stated_channels(*file.model);
  if (stated == 0 && file.model->parameter_count() > 0 && file.input_shape &&
      file.input_shape->rank() == 4)
    stated = (*file.input_shape)[1];
  // Its other inputs are not known here.
  if (file.model->input_names().size() > 1) return stated >= 1 && stated <= 4 ? stated : shape[1];
  const int64_t own = shape[1];
  int64_t best = own;
  int64_t most_passed = -1;
  for (const int64_t channels : std::array<int64_t, 5>{stated, own, 3, 1, 4}) {
    if (channels < 1 || channels > 4) continue;
    shape[1] = channels;
    const Summary summary = summarize(*file.model, shape);
    if (summary.error.empty()) return channels;
    const int64_t passed = std::ranges::count_if(
        summary.rows, [](const Summary::Row& row) { return row.output.has_value(); });
    if (passed > most_passed) std::tie(best, most_passed) = std::pair(channels, passed);
  }
  return best;
}

/// The shapes are those of one sample, if the model fixes all its other axes.
ModelFile with_declared_shapes(AnyModule model) {
  ModelFile file{std::move(model)};
  std::vector<Shape> shapes;
  for (const DeclaredInput& input : file.model->declared_inputs()) {
    Shape& shape = shapes.emplace_back(input.shape.value_or(Shape{-1, -1}));
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    if (std::ranges::count(shape, -1) > 0) return file;
  }
  if (shapes.empty()) return file;
  file.input_shape = shapes[0];
  file.more_input_shapes = {shapes.begin() + 1, shapes.end()};
  return file;
}

}  // namespace

std::optional<int> declared_channel_axis(const Module& model) {
  const std::vector<DeclaredInput> declared = model.declared_inputs();
  const Shape shape = declared.empty() ? Shape() : declared[0].shape.value_or(Shape());
  for (const int axis : {1, 3}) {
    if (shape.rank() == 4 && shape[axis] >= 1 && shape[axis] <= 4) return axis;
  }
  return std::nullopt;
}

ModelFile ModelFile::from_json(std::string_view json, std::string_view type) {
  const Json file = parse_json(json);
  ModelFile result{build_model(file, type)};
  if (const Json shape = file.value("input_shape", Json()); !shape.is_null()) {
    const bool has_several = shape.is_array() && !shape.empty() && shape[0].is_array();
    for (const Json& each : has_several ? shape : Json::array({shape}))
      (result.input_shape ? result.more_input_shapes.emplace_back()
                          : result.input_shape.emplace()) =
          at_place("/input_shape", [&] { return read_shape(each); });
  }
  result.picture =
      at_place("/picture", [&] { return read_picture(file.value("picture", Json())); });
  if (!root_takes(file, type, "checkpoint"))
    result.checkpoint =
        at_place("/checkpoint", [&] { return read_checkpoint(file.value("checkpoint", Json())); });
  if (const Json recipe = file.value("training", Json());
      !recipe.is_null() && !root_takes(file, type, "training"))
    result.training = at_place("/training", [&] { return read_recipe(recipe); });
  return result;
}

ModelFile ModelFile::load(const std::filesystem::path& path, std::string_view type) {
  if (kind_of(path) == FileKind::onnx || lower_case(path.extension().string()) == ".onnx")
    return with_declared_shapes(load_onnx(path));
  return in_file_of(FileKind::json, path,
                    [&] { return from_json(read_file(path, most_json_bytes), type); });
}

std::string ModelFile::to_json() const {
  std::string extra;
  if (input_shape) {
    std::string shapes = to_string(*input_shape);
    for (const Shape& more : more_input_shapes) shapes += ", " + to_string(more);
    extra += R"(, "input_shape": )" + (more_input_shapes.empty() ? shapes : "[" + shapes + "]");
  }
  for (const auto& [key, members] :
       {std::pair("checkpoint", json_members(checkpoint)), {"picture", json_members(picture)}}) {
    if (!members.empty()) extra += fmt::format(",\n  \"{}\": {{{}}}", key, members);
  }
  if (training) extra += ",\n  \"training\": " + recipe_json(*training);
  return layer_json(*model, "", extra);
}

void ModelFile::save(const std::filesystem::path& path) const {
  const std::string json = to_json() + '\n';
  // What could not be loaded again, such as a module of an unregistered type, must not replace a
  // file.
  at_place(printable(path.string()) + " would not load", [&] { from_json(json); });
  write_file(path, json);
}

void ModelFile::load_weights(const std::filesystem::path& path) {
  nn::load_weights(*model, path, checkpoint.rename);
}

Tensor ModelFile::load_picture(const std::filesystem::path& path) const {
  const Tensor pixels = read_pixels(path);
  const auto load = [&](int64_t channels) {
    return in_file(path, [&] { return prepare(with_channels(pixels, channels), picture); });
  };
  if (const std::optional<int> axis = declared_channel_axis(*model))
    return load(model->declared_inputs()[0].shape.value_or(Shape()).at(*axis));
  const int64_t per_channel = std::max(std::ssize(picture.mean), std::ssize(picture.std));
  if (per_channel > 1) return load(per_channel);
  const Tensor own = load(pixels.shape()[1]);
  const int64_t channels = fitting_channels(*this, own.shape());
  return channels == own.shape()[1] ? own : load(channels);
}

}  // namespace tarn::nn
