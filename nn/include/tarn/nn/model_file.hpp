#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// How a picture becomes a model's input. Empty members do nothing.
struct PictureSettings {
  /// The length of the shorter side, or the height and width.
  Shape resize{};
  /// The size of the centre to keep: one side, or the height and width.
  Shape crop{};
  /// One value, or one for each channel.
  std::vector<double> mean{};
  std::vector<double> std{};

  /// Takes and gives `[1, C, H, W]`; the result is f32 on "cpu".
  Tensor apply(const Tensor& picture) const;
};

/// A model and what its JSON file says about its input. docs/model-files.md has the format.
struct ModelFile {
  AnyModule model;
  std::optional<Shape> input_shape{};
  PictureSettings picture{};

  /// `type` is for a file that names none, such as a config saved by Burn.
  static ModelFile load(const std::filesystem::path& path, std::string_view type = {});
  static ModelFile from_json(std::string_view json, std::string_view type = {});

  /// Blocks are written out in full.
  void save(const std::filesystem::path& path) const;
  std::string to_json() const;

  /// Loads a picture with the channels that the model takes, and applies `picture`.
  Tensor load_picture(const std::filesystem::path& path) const;
};

namespace detail {
/// Shows a default config's table to `fill`, then builds the module if `fill` returns true.
using LayerMaker =
    std::function<std::optional<AnyModule>(const std::function<bool(const Fields&)>& fill)>;

template <class ConfigType>
std::optional<AnyModule> make_layer(const std::function<bool(const Fields&)>& fill) {
  ConfigType config{};
  if (!fill(config.fields())) return std::nullopt;
  return AnyModule(config.init());
}

void register_layer(const std::string& type, LayerMaker maker);
}  // namespace detail

/// Lets model files use `ConfigType::type()`, and adds it to the schema.
template <class ConfigType>
void register_layer() {
  detail::register_layer(ConfigType::type(), detail::make_layer<ConfigType>);
}

/// A JSON Schema for model files, and a Markdown reference, from the registered layers' tables.
std::string json_schema();
std::string layer_reference();

}  // namespace tarn::nn
