#include "tarn/nn/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/src/files/file.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/modules/display.hpp"
#include "nn/src/train/checkpoint_file.hpp"
#include "nn/src/weights/heads.hpp"
#include "nn/src/weights/mismatch.hpp"
#include "nn/src/weights/paths.hpp"

namespace tarn::nn {
namespace {

/// Placeholders included.
NamedTensors declared(const Module& model) {
  NamedTensors tensors;
  for (const auto& [path, parameter] : model.parameters()) {
    if (!tensors.emplace(path, parameter->value).second) {
      throw InvalidArgument(
          fmt::format("two parameters have the path {}; rename a layer", in_quotes(path)));
    }
  }
  return tensors;
}

Tensor drawn(const Shape& shape, const Distribution& from, std::uint64_t seed) {
  Tensor values = Tensor::random(shape, {}, DType::f32, seed);
  const Tensor angles = from.is_normal ? Tensor::random(shape, {}, DType::f32, ~seed) : values;
  const auto* angle = angles.data<float>();
  for (float& value : std::span(values.data<float>(), shape.elements())) {
    // Box and Muller's transform.
    const double unit = from.is_normal ? std::sqrt(-2 * std::log((1.0 - value) / 2)) *
                                             std::cos(std::numbers::pi * *angle++)
                                       : value;
    value = static_cast<float>(from.centre + from.spread * unit);
  }
  return values;
}

/// For the parameter at that position in its model.
Tensor drawn(const Parameter& parameter, std::uint64_t seed, std::uint64_t position,
             bool for_training) {
  const Distribution plain{parameter.centre, parameter.spread};
  Tensor values =
      drawn(parameter.value.shape(), for_training ? parameter.initial.value_or(plain) : plain,
            seed * 1'000'003 + position);
  if (parameter.zero_row)
    values.slice(0, *parameter.zero_row, *parameter.zero_row + 1)
        .copy_from(Tensor::zeros({1, values.shape()[1]}));
  return values;
}

void draw_weights(Module& model, std::uint64_t seed, bool for_training) {
  NamedTensors tensors;
  for (const auto& [path, parameter] : model.parameters())
    tensors.emplace(path, drawn(*parameter, seed, tensors.size(), for_training));
  set_weights(model, tensors);
}

}  // namespace

NamedTensors read_weights(const Module& model, const std::filesystem::path& path,
                          const std::vector<Rename>& renames) {
  StoredTensors stored = read_safetensors(path);
  take_training_state(stored);
  return in_file(path, [&] { return fitted(stored, renames, declared(model)); });
}

bool has_weights(const Module& model) {
  return std::ranges::none_of(declared(model),
                              [](const auto& named) { return named.second.is_placeholder(); });
}

void require_all_weights(const Module& model) {
  for (const auto& [path, tensor] : declared(model)) {
    if (tensor.is_placeholder())
      throw InvalidArgument(fmt::format("{}: {}", printable(path), no_weights));
  }
}

NamedTensors weights(WholeModel model) {
  detail::Whereabouts::require_registered(model.model);
  require_all_weights(model.model);
  NamedTensors all;
  for (const auto& [path, parameter] : model.model.parameters())
    all[path] = Bindings::value_of(*parameter);
  return all;
}

void set_weights(Module& model, const NamedTensors& tensors) {
  NamedTensors converted = declared(model);
  if (const Mismatch mismatch(converted, tensors); mismatch.count() > 0)
    throw InvalidArgument(mismatch.report());
  for (auto& [path, tensor] : converted)
    tensor = tensors.at(path).to(tensor.dtype()).to(tensor.device());
  model.each_parameter(
      [&](const std::string& path, Parameter& parameter) { parameter.value = converted.at(path); });
}

void load_weights(Module& model, const std::filesystem::path& path,
                  const std::vector<Rename>& renames) {
  const NamedTensors tensors = read_weights(model, path, renames);
  in_file(path, [&] { set_weights(model, tensors); });
}

std::vector<std::string> load_for_fine_tuning(Module& model, const std::filesystem::path& path,
                                              std::uint64_t seed,
                                              const std::vector<Rename>& renames) {
  const NamedTensors tensors = read_weights(model, path, renames);
  return in_file(path, [&] { return set_for_fine_tuning(model, tensors, seed); });
}

std::vector<std::string> set_for_fine_tuning(Module& model, NamedTensors tensors,
                                             std::uint64_t seed) {
  std::vector<std::string> fresh = resized_heads(model, tensors);
  std::uint64_t position = 0;
  for (const auto& [name, parameter] : model.parameters()) {
    if (std::ranges::count(fresh, name) > 0)
      tensors[name] = drawn(*parameter, seed, position, true);
    ++position;
  }
  set_weights(model, tensors);
  return fresh;
}

void save_weights(WholeModel model, const std::filesystem::path& path) {
  save_safetensors(path, weights(model));
}

void initialize_weights(Module& model, std::uint64_t seed) { draw_weights(model, seed, true); }

void randomize_weights(Module& model, std::uint64_t seed) { draw_weights(model, seed, false); }

void keep_statistics(Module& model, const Training& training) {
  NamedTensors tensors = declared(model);
  for (const auto& [path, tensor] : training.statistics) tensors[path] = tensor;
  set_weights(model, tensors);
}

}  // namespace tarn::nn
