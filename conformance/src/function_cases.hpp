#pragma once

#include <tarn/tensor.hpp>

namespace tarn::conformance {

struct FunctionCase {
  const char* text;
  /// Of the inputs, whose values lie between -1 and 1.
  std::vector<Shape> shapes;
  Tensor (*function)(const Tensors& x);
};

const std::vector<FunctionCase>& function_cases();

}  // namespace tarn::conformance
