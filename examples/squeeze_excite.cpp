// A module is only its `compute`. The summary, the compiled model and the gradients follow from it.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

class SqueezeExcite final : public nn::Module {
 public:
  SqueezeExcite(int64_t channels, int64_t squeezed) {
    add_child("fc1", nn::Conv2dConfig{channels, squeezed, 1}.init());
    add_child("fc2", nn::Conv2dConfig{squeezed, channels, 1}.init());
  }

  std::string type() const override { return "SqueezeExcite"; }

 private:
  Tensor compute(const Tensor& x) const override {
    const Tensor squeezed = relu(child("fc1").forward(x.mean({2, 3}, keep_axes)));
    return x * sigmoid(child("fc2").forward(squeezed));
  }
};

int main() {
  SqueezeExcite block(64, 16);
  nn::initialize_weights(block, 0);
  const Tensor x = Tensor::random({8, 64, 14, 14});
  std::cout << nn::summarize(block, x.shape());
  std::cout << nn::compile(block, x.device()).forward(x) << '\n';

  const auto error = [](const Tensor& y, const Tensor& target) {
    return pow(y - target, 2).mean();
  };
  const auto [loss, gradients] = nn::compile(nn::value_and_grad(block, error))(x, x);
  std::cout << "loss: " << loss << '\n';
  for (const auto& [path, gradient] : gradients) std::cout << path << ": " << gradient << '\n';
}
