#pragma once

#include "core/src/files/json.hpp"
#include "tarn/nn/recipe.hpp"

namespace tarn::nn {

Recipe read_recipe(const Json& object);
std::string recipe_json(const Recipe& recipe);

/// A default config of each kind.
template <class Variant>
std::vector<Variant> alternatives() {
  return []<std::size_t... I>(std::index_sequence<I...>) {
    return std::vector{Variant(std::in_place_index<I>)...};
  }(std::make_index_sequence<std::variant_size_v<Variant>>());
}

/// The default config whose type has that name, in any letter case.
OptimizerConfig optimizer_named(const std::string& name);

}  // namespace tarn::nn
