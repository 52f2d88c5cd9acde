#pragma once

#include <tarn/nn/module.hpp>

namespace tarn::cli {

/// The type that a model computes in by its own account, if it declares its inputs.
std::optional<DType> declared_type(const nn::Module& model);
/// False for an input that the model declares in a type of its own.
bool follows_dtype(const nn::Module& model, std::size_t input);

/// The types in which `model` gets the inputs. Each becomes `dtype`, unless it holds integers or
/// bools that the model uses as such.
std::vector<TensorType> input_types(const nn::Module& model, const std::vector<TensorType>& stored,
                                    DType dtype);

}  // namespace tarn::cli
