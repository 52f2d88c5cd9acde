#include "nn/src/model_file/registry.hpp"

#include <algorithm>
#include <set>

#include "core/src/text.hpp"
#include "core/src/threads.hpp"
#include "nn/src/config/read_fields.hpp"
#include "tarn/nn/activations.hpp"
#include "tarn/nn/attention.hpp"
#include "tarn/nn/fractional_pool.hpp"
#include "tarn/nn/gem_pool.hpp"
#include "tarn/nn/layers.hpp"
#include "tarn/nn/pool.hpp"
#include "tarn/nn/resizing.hpp"
#include "tarn/nn/tensor_layers.hpp"
#include "tarn/nn/unpool.hpp"

namespace tarn::nn {
namespace {

template <class... Configs>
std::vector<LayerType> types_of() {
  return {detail::layer_type<Configs>()...};
}

struct Registered {
  ForkSafe<> mutex;
  std::vector<LayerType> types = types_of<
      AvgPool1dConfig, AvgPool2dConfig, AvgPool3dConfig, MaxPool1dConfig, MaxPool2dConfig,
      MaxPool3dConfig, MinPool1dConfig, MinPool2dConfig, MinPool3dConfig, LpPool1dConfig,
      LpPool2dConfig, LpPool3dConfig, AdaptiveAvgPool1dConfig, AdaptiveAvgPool2dConfig,
      AdaptiveAvgPool3dConfig, AdaptiveMaxPool1dConfig, AdaptiveMaxPool2dConfig,
      AdaptiveMaxPool3dConfig, AdaptiveMinPool1dConfig, AdaptiveMinPool2dConfig,
      AdaptiveMinPool3dConfig, GlobalAvgPool1dConfig, GlobalAvgPool2dConfig, GlobalAvgPool3dConfig,
      GlobalMaxPool1dConfig, GlobalMaxPool2dConfig, GlobalMaxPool3dConfig, GlobalMinPool1dConfig,
      GlobalMinPool2dConfig, GlobalMinPool3dConfig, FractionalMaxPool2dConfig,
      FractionalMaxPool3dConfig, GeMPool1dConfig, GeMPool2dConfig, GeMPool3dConfig,
      MaxUnpool1dConfig, MaxUnpool2dConfig, MaxUnpool3dConfig, Conv1dConfig, Conv2dConfig,
      Conv3dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, ConvTranspose3dConfig,
      BatchNorm1dConfig, BatchNorm2dConfig, BatchNorm3dConfig, InstanceNorm1dConfig,
      InstanceNorm2dConfig, InstanceNorm3dConfig, LayerNormConfig, LayerNorm2dConfig,
      GroupNormConfig, RMSNormConfig, LinearConfig, EmbeddingConfig, MultiheadAttentionConfig,
      TransformerEncoderLayerConfig, ReLUConfig, ReLU6Config, LeakyReLUConfig, PReLUConfig,
      ELUConfig, SiLUConfig, GELUConfig, MishConfig, HardswishConfig, HardsigmoidConfig,
      SigmoidConfig, TanhConfig, SoftplusConfig, SoftmaxConfig, LogSoftmaxConfig, DropoutConfig,
      StochasticDepthConfig, UpsampleConfig, PixelShuffleConfig, ZeroPad1dConfig, ZeroPad2dConfig,
      ZeroPad3dConfig, ConstantPad1dConfig, ConstantPad2dConfig, ConstantPad3dConfig,
      ReflectionPad1dConfig, ReflectionPad2dConfig, ReflectionPad3dConfig, ReplicationPad1dConfig,
      ReplicationPad2dConfig, ReplicationPad3dConfig, CircularPad1dConfig, CircularPad2dConfig,
      CircularPad3dConfig, FlattenConfig, IdentityConfig, ParameterConfig, AddConfig, SubConfig,
      MulConfig, DivConfig, MatMulConfig, SumConfig, MeanConfig, AmaxConfig, AminConfig,
      ArgmaxConfig, CatConfig, SplitConfig, ReshapeConfig, PermuteConfig, SelectConfig, SliceConfig,
      CastConfig>();
  /// In lower case.
  std::set<std::string> users_names;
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
  if (std::ranges::any_of(container_types, same) ||
      !all.users_names.insert(lower_case(type.name)).second)
    throw InvalidArgument("the layer type " + in_quotes(type.name) + " is taken");
  // A user's layer keeps its meaning when a later release has one of that name.
  std::erase_if(all.types, [&](const LayerType& old) { return same(old.name); });
  all.types.push_back(std::move(type));
}

}  // namespace tarn::nn
