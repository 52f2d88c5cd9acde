#pragma once

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// `key: value, key: value`.
std::string display_settings(const Module& module, bool with_defaults);

inline constexpr std::string_view no_weights =
    "it has parameters but no weights; call nn::load_weights, or nn::randomize_weights for seeded "
    "random ones";

}  // namespace tarn::nn
