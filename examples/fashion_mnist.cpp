// Trains a small network on Fashion-MNIST (Zalando Research, MIT licence), in a loop of its own.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

namespace {

nn::Arrays read(const std::string& prefix, const nn::ArrayOptions& options) {
  return {nn::load_array(prefix + "-images-idx3-ubyte.gz").unsqueeze(1),
          nn::load_array(prefix + "-labels-idx1-ubyte.gz"), options};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) throw InvalidArgument("usage: fashion_mnist DATA_FOLDER [BACKEND]");
  const std::string folder = argv[1];
  const Device device(argc == 3 ? argv[2] : "cpu");
  nn::ModelFile file = nn::ModelFile::load("configs/fashion_mnist.json");
  nn::initialize_weights(*file.model, 0);

  nn::DataLoader data(read(folder + "/train", {file.picture, {.horizontal_flip = 0.5}}),
                      {.batch = 128});
  nn::DataLoader test(read(folder + "/t10k", {file.picture}), {.batch = 250, .shuffle = false});

  const nn::UpdateOptions updates{.schedule = nn::OneCycleLRConfig{},
                                  .epochs = 6,
                                  .updates_per_epoch = data.batches_per_epoch(),
                                  .groups = {{.only = "norms_and_biases", .weight_decay = 0}}};
  nn::Trainer trainer(*file.model, nn::CrossEntropy{.label_smoothing = 0.1},
                      nn::AdamWConfig{.lr = 0.005, .weight_decay = 0.1}, device,
                      {.updates = updates});

  for (int epoch = 1; epoch <= updates.epochs; ++epoch) {
    for (const nn::Batch& batch : data) trainer.step(batch);

    double hits = 0;
    for (const nn::Batch& batch : test) {
      const Tensor guesses = trainer.evaluate(batch).outputs[0].argmax(1);
      hits += (guesses == batch.targets[0].to(device)).sum().to_vector()[0];
    }
    std::cout << "epoch " << epoch << ": "
              << 100 * hits / static_cast<double>(test.dataset().size()) << "% right\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
