#include "nn/src/model_file/registry.hpp"

#include <algorithm>

#include "core/src/text.hpp"
#include "core/src/threads.hpp"
#include "nn/src/config/read_fields.hpp"
#include "tarn/nn/activations.hpp"
#include "tarn/nn/layers.hpp"
#include "tarn/nn/pool.hpp"

namespace tarn::nn {
namespace {

template <class... Configs>
std::vector<LayerType> types_of() {
  return {detail::layer_type<Configs>()...};
}

struct Registered {
  ForkSafe<> mutex;
  std::vector<LayerType> types =
      types_of<AvgPool1dConfig, AvgPool2dConfig, AvgPool3dConfig, MaxPool1dConfig, MaxPool2dConfig,
               MaxPool3dConfig, LpPool1dConfig, LpPool2dConfig, LpPool3dConfig,
               AdaptiveAvgPool1dConfig, AdaptiveAvgPool2dConfig, AdaptiveAvgPool3dConfig,
               AdaptiveMaxPool1dConfig, AdaptiveMaxPool2dConfig, AdaptiveMaxPool3dConfig,
               GlobalAvgPool1dConfig, GlobalAvgPool2dConfig, GlobalAvgPool3dConfig,
               GlobalMaxPool1dConfig, GlobalMaxPool2dConfig, GlobalMaxPool3dConfig, Conv2dConfig,
               BatchNorm2dConfig, LinearConfig, ReLUConfig, ReLU6Config, LeakyReLUConfig,
               SiLUConfig, GELUConfig, SigmoidConfig, SoftmaxConfig, FlattenConfig, DropoutConfig,
               IdentityConfig>();
};

Registered& registered() {
  static Registered all;
  return all;
}

}  // namespace

std::vector<LayerType> layer_types() {
  const std::scoped_lock lock(registered().mutex);
  return registered().types;
}

void detail::register_layer(LayerType type) {
  type.describe([&](const Fields& fields) {
    for (const Field& field : fields) {
      if (std::ranges::count(reserved_keys, field.key) > 0) {
        throw InvalidArgument(type.name + ": model files use the key " + in_quotes(field.key) +
                              " themselves; rename that field");
      }
    }
  });
  Registered& all = registered();
  const std::scoped_lock lock(all.mutex);
  const auto same = [&](const std::string& name) {
    return lower_case(name) == lower_case(type.name);
  };
  if (std::ranges::any_of(all.types, same, &LayerType::name) ||
      std::ranges::any_of(container_types, same)) {
    throw InvalidArgument("the layer type " + in_quotes(type.name) + " is taken");
  }
  all.types.push_back(std::move(type));
}

}  // namespace tarn::nn
