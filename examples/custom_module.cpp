// A module of your own, with children and a parameter, that model files can use.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

class Pyramid;

struct PyramidConfig {
  int64_t channels = 0;
  int64_t kernel_size = 5;

  static std::string type() { return "Pyramid"; }
  nn::Fields fields() {
    return {{.key = "channels",
             .member = &channels,
             .about = "Of the input and the output.",
             .presence = nn::Field::required,
             .least = 1},
            {.key = "kernel_size",
             .member = &kernel_size,
             .about = "Of both pooling layers.",
             .least = 1}};
  }
  TARN_CONFIG(PyramidConfig, Pyramid)
};

/// Mixes the input with its local maximum and mean.
class Pyramid final : public nn::Layer<PyramidConfig> {
 public:
  explicit Pyramid(const PyramidConfig& config) : Layer(config) {
    const nn::Padding same = nn::Padding::same();
    add_child("peak",
              nn::MaxPool2dConfig{.kernel_size = config.kernel_size, .strides = 1, .padding = same}
                  .init());
    add_child("mean",
              nn::AvgPool2dConfig{.kernel_size = config.kernel_size, .strides = 1, .padding = same}
                  .init());
    add_parameter({.name = "mix",
                   .value = Tensor::placeholder({{config.channels, 3 * config.channels, 1, 1}})});
  }

 private:
  // Summaries and nn::compile follow these calls, so there is nothing more to write.
  Tensor compute(const Tensor& x) const override {
    return nn::conv2d(nn::concat({x, child("peak").forward(x), child("mean").forward(x)}, 1),
                      parameter("mix"));
  }
};

int main() {
  nn::register_layer<PyramidConfig>();
  nn::ModelFile file = nn::ModelFile::from_json(R"({"type": "Sequential", "layers": [
      {"name": "neck", "type": "Pyramid", "channels": 16},
      {"name": "head", "type": "GlobalMaxPool2d"}]})");
  const Shape shape{1, 16, 20, 20};
  std::cout << *file.model << "\n\n" << nn::summarize(*file.model, shape);

  nn::randomize_weights(*file.model, 0);
  std::cout << nn::compile(*file.model, Device("cpu"), {shape}).forward(Tensor::random(shape))
            << '\n';
}
