#include "tarn/nn/weights.hpp"

#include <fmt/format.h>

#include "core/src/files/file.hpp"
#include "nn/src/modules/display.hpp"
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

}  // namespace

void require_all_weights(const Module& model) {
  for (const auto& [path, tensor] : declared(model)) {
    if (tensor.is_placeholder())
      throw InvalidArgument(fmt::format("{}: {}", printable(path), no_weights));
  }
}

NamedTensors weights(WholeModel model) {
  detail::Whereabouts::require_registered(model.model, model.bytes);
  require_all_weights(model.model);
  return declared(model.model);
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
  const StoredTensors stored = read_safetensors(path);
  in_file(path, [&] { set_weights(model, fitted(stored, renames, declared(model))); });
}

void save_weights(WholeModel model, const std::filesystem::path& path) {
  save_safetensors(path, weights(model));
}

void randomize_weights(Module& model, std::uint64_t seed) {
  NamedTensors tensors;
  for (const auto& [path, parameter] : model.parameters()) {
    const Tensor values =
        Tensor::random(parameter->value.shape(), {}, DType::f32, seed * 1'000'003 + tensors.size());
    for (float& value : std::span(values.data<float>(), values.shape().elements())) {
      value = static_cast<float>(parameter->centre + parameter->spread * value);
    }
    tensors[path] = values;
  }
  set_weights(model, tensors);
}

}  // namespace tarn::nn
