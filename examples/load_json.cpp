// Loads a config from JSON, changes it, and pools a buffer of the caller's in NHWC order.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main() {
  auto config = nn::MaxPool2dConfig::load("configs/max_pool2d.json");
  config.padding = nn::Padding::same();
  std::cout << config.to_json() << '\n';

  std::vector<float> pixels(4 * 4 * 3, 0.5F);
  const Tensor x =
      Tensor::borrow(pixels.data(), {{1, 3, 4, 4}, DType::f32, MemoryFormat::channels_last});
  std::cout << config.init().forward(x) << '\n';
}
