#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "tarn/nn/picture_settings.hpp"
#include "tarn/nn/recipe.hpp"
#include "tarn/nn/weights.hpp"

namespace tarn::nn {

/// The published weights that a model file is written for.
struct Checkpoint {
  /// For readers, such as "timm/resnet50.a1_in1k". Nothing is downloaded.
  std::string name{};
  std::vector<Rename> rename{};
};

/// A model and what its JSON file says about its input. docs/model-files.md has the format.
struct ModelFile {
  AnyModule model;
  std::optional<Shape> input_shape{};
  PictureSettings picture{};
  Checkpoint checkpoint{};
  /// For a model with several inputs, those after the first.
  std::vector<Shape> more_input_shapes{};
  std::optional<Recipe> training{};

  /// From JSON, or from ONNX with its weights. `type` is for JSON that names none, such as a config
  /// saved by Burn.
  static ModelFile load(const std::filesystem::path& path, std::string_view type = {});
  static ModelFile from_json(std::string_view json, std::string_view type = {});

  /// Blocks are written out in full.
  void save(const std::filesystem::path& path) const;
  std::string to_json() const;

  /// `nn::load_weights`, with the checkpoint's renames.
  void load_weights(const std::filesystem::path& path);

  /// Loads a picture with the channels that the model takes, and applies `picture`.
  Tensor load_picture(const std::filesystem::path& path) const;
};

namespace detail {

/// Is handed the table of a default config.
using FieldsUser = std::function<void(const Fields&)>;

struct LayerType {
  std::string name;
  void (*describe)(const FieldsUser& read) = nullptr;
  AnyModule (*build)(const FieldsUser& fill) = nullptr;
};

template <class ConfigType>
LayerType layer_type() {
  return {ConfigType::type(), [](const FieldsUser& read) { read(ConfigType{}.fields()); },
          [](const FieldsUser& fill) {
            ConfigType config{};
            fill(config.fields());
            return AnyModule(config.init());
          }};
}

void register_layer(LayerType type);

}  // namespace detail

/// Lets model files use `ConfigType::type()`, in place of any built-in layer of that name, and adds
/// it to the schema.
template <class ConfigType>
void register_layer() {
  detail::register_layer(detail::layer_type<ConfigType>());
}

/// A JSON Schema for model files, and a Markdown reference, from the registered layers' tables.
std::string json_schema();
std::string layer_reference();

}  // namespace tarn::nn
