#pragma once

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// `key: value, key: value`.
std::string display_settings(const Module& module, bool with_defaults);

inline constexpr std::string_view no_weights =
    "it has parameters but no weights; call nn::load_weights, nn::initialize_weights to train "
    "from scratch, or nn::randomize_weights for seeded random ones";

inline constexpr std::string_view unregistered =
    "a layer with parameters is held as a plain C++ member, so it is not loaded, saved or moved "
    "with the model; register it with add_child, and call it through child(name)";

/// Whether every parameter has values, as those of an imported model do from the start.
bool has_weights(const Module& model);
/// Throws, with its path, if a parameter has no values.
void require_all_weights(const Module& model);

}  // namespace tarn::nn
