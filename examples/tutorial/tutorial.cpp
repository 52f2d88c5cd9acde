#include <iomanip>
#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

namespace {

void pool_a_picture() {
  const Tensor x = Tensor::from({1, 1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  const auto pool = nn::MaxPool2dConfig{.kernel_size = 2}.init();
  std::cout << pool << '\n' << pool.forward(x) << '\n';
}

class LineFinder final : public nn::Module {
 public:
  LineFinder() {
    add_child("conv",
              nn::Conv2dConfig{.in_channels = 1, .out_channels = 8, .kernel_size = 3}.init());
    add_child("pool", nn::MaxPool2dConfig{.kernel_size = 2}.init());
    add_child("head", nn::LinearConfig{.in_features = 8, .out_features = 2}.init());
  }

  std::string type() const override { return "LineFinder"; }

 private:
  Tensor compute(const Tensor& x) const override {
    const Tensor features = child("pool").forward(relu(child("conv").forward(x)));
    return child("head").forward(features.mean({2, 3}));
  }
};

void summarize(const LineFinder& model) { std::cout << nn::summarize(model, {1, 1, 12, 12}); }

struct Samples {
  Tensor pictures;
  Tensor labels;
};

Samples draw_lines(int64_t count, std::uint64_t seed) {
  const Tensor pictures = 0.2 * Tensor::random({count, 1, 12, 12}, {}, DType::f32, seed);
  std::vector<int64_t> labels(count);
  for (int64_t i = 0; i < count; ++i) {
    labels[i] = i % 2;
    const int axis = labels[i] == 0 ? 2 : 3;
    const int64_t place = 1 + i / 2 % 10;
    const Tensor line = pictures.slice(0, i, i + 1).slice(axis, place, place + 1);
    line.copy_from(line + 1);
  }
  return {pictures, Tensor::from<int64_t>({count}, labels)};
}

void train(LineFinder& model, const Samples& samples) {
  nn::initialize_weights(model, 0);
  nn::DataLoader data(nn::Arrays(samples.pictures, samples.labels), {.batch = 32});
  nn::Trainer trainer(model, nn::cross_entropy, nn::AdamWConfig{.lr = 0.02}, Device("cpu"));

  for (int epoch = 1; epoch <= 4; ++epoch) {
    double loss = 0;
    for (const nn::Batch& batch : data) loss = trainer.step(batch).loss;
    std::cout << "epoch " << epoch << ": loss " << std::fixed << std::setprecision(2) << loss
              << '\n';
  }
  nn::save_weights(model, "line_finder.safetensors");
}

void serve(const Samples& unseen) {
  LineFinder model;
  nn::load_weights(model, "line_finder.safetensors");
  const nn::Executable network = nn::compile(model, Device("cpu"));

  const Tensor guesses = network.forward(unseen.pictures).argmax(1);
  const int right = (guesses == unseen.labels).sum().to_vector<int>()[0];
  std::cout << right << " of " << guesses.shape()[0] << " right\n";
}

}  // namespace

int main() try {
  pool_a_picture();
  LineFinder model;
  summarize(model);
  train(model, draw_lines(512, 1));

  const Samples unseen = draw_lines(100, 2);
  serve(unseen);
  save_npy("pictures.npy", unseen.pictures);
  save_npy("labels.npy", unseen.labels);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
