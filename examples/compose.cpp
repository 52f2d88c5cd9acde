// Builds a model in C++, and runs it forward and backward.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main(int argc, char** argv) {
  const Device device(argc > 1 ? argv[1] : "cpu");

  nn::Sequential net;
  net.add(
      "smooth",
      nn::AvgPool2dConfig{.kernel_size = 3, .strides = 1, .padding = nn::Padding::same()}.init());
  net.add("pool", nn::MaxPool2dConfig{.kernel_size = 2}.init());
  net.add("head", nn::GlobalAvgPool2dConfig{}.init());
  std::cout << net << '\n';

  nn::Saved saved;
  const Tensor y = net.forward(Tensor::random({8, 64, 56, 56}, device), saved);
  const Tensor dx = net.backward(saved, Tensor::ones_like(y));
  std::cout << "y " << y.shape() << ", dx " << dx.shape() << '\n';
}
