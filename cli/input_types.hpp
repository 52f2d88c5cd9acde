#pragma once

#include <tarn/nn/model_file.hpp>

namespace tarn::cli {

struct Precision {
  /// The type to compute in, and the one in which its results are handed over.
  DType working;
  DType results;
};

/// For inputs that are `stored` so, unless the user has `chosen` the type to compute in.
Precision precision_for(const nn::Module& model, const std::vector<TensorType>& stored,
                        std::optional<DType> chosen);

/// The types in which `model` gets the inputs. Each becomes `dtype`, unless it holds integers or
/// bools that the model uses as such.
std::vector<TensorType> input_types(const nn::Module& model, const std::vector<TensorType>& stored,
                                    DType dtype);
/// Likewise for inputs of which only the shapes are known.
std::vector<TensorType> types_for_shapes(const nn::Module& model, const std::vector<Shape>& shapes,
                                         std::optional<DType> chosen, MemoryFormat format);

/// An input in the type that the model gets. Throws if that is u8 or i8 and would change a value.
Tensor converted_input(const Tensor& stored, DType dtype);

/// The shapes that the file gives for its inputs, with a length of 1 for any axis that is free.
std::vector<Shape> usual_shapes(const nn::ModelFile& file);

}  // namespace tarn::cli
