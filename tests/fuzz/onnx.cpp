#include <tarn/tarn.hpp>

#include "as_file.hpp"

using namespace tarn;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const nn::AnyModule model = nn::load_onnx(as_file(data, size));
  to_string(*model);
  std::vector<TensorType> types;
  for (const nn::DeclaredInput& input : model->declared_inputs()) {
    types.push_back({input.shape.value_or(Shape{2, 3}), input.dtype});
    for (int64_t& length : types.back().shape) length = length < 0 ? 2 : length;
  }
  nn::summarize_all(*model, types).to_string({});
  return 0;
} catch (const Error&) {
  return 0;
}
