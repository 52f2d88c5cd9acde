#pragma once

#include <tarn/nn/module.hpp>

namespace tarn::cli {

/// The types in which `model` gets the inputs. Each becomes `dtype`, unless it holds integers or
/// bools that the model uses as such.
std::vector<TensorType> input_types(const nn::Module& model, const std::vector<TensorType>& stored,
                                    DType dtype);

}  // namespace tarn::cli
