#pragma once

#include "tarn/nn/optimizers.hpp"

namespace tarn::nn {

/// What training does to one parameter.
struct Treatment {
  std::string path;
  bool is_learned;
  double weight_decay;
  double lr_factor = 1;
  bool is_frozen = false;

  bool is_trained() const { return is_learned && !is_frozen; }
};

/// For each of the model's parameters, in order. A group that matches none is an error.
std::vector<Treatment> treatments(const Module& model, const std::vector<ParameterGroup>& groups,
                                  double weight_decay);

}  // namespace tarn::nn
