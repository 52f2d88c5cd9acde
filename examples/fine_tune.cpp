// Fine-tunes timm/resnet18.a1_in1k on a folder that has a folder of pictures for each class.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main(int argc, char** argv) try {
  if (argc < 5 || argc > 6)
    throw InvalidArgument(
        "usage: fine_tune RESNET18.safetensors FOLDER OUT.json OUT.safetensors [BACKEND]");
  nn::ModelFile file = nn::ModelFile::load("configs/resnet18.json");
  const nn::PictureFolder pictures(
      argv[2], {file.picture, {.crop = "resized", .scale = {0.5, 1}, .horizontal_flip = 0.5}});
  for (int number = 0; const std::string& name : pictures.classes())
    std::cout << "class " << number++ << ": " << name << '\n';
  nn::DataLoader data(pictures, {.batch = 32});

  // The same layers, but for a head with an output for each class.
  nn::Sequential layers;
  for (const nn::AnyModule& layer : file.model->children()) {
    if (layer->name() != "fc") layers.add(layer);
  }
  layers.add("fc", nn::LinearConfig{512, std::ssize(pictures.classes())}.init());
  file.model = layers;
  file.save(argv[3]);
  nn::load_for_fine_tuning(*file.model, argv[1], 0);

  // The early layers stay as they are, and the new head learns fastest.
  const nn::UpdateOptions updates{.schedule = nn::CosineLRConfig{},
                                  .epochs = 3,
                                  .updates_per_epoch = data.batches_per_epoch(),
                                  .groups = {{.match = "*", .frozen = true},
                                             {.match = "layer4", .frozen = false},
                                             {.match = "fc", .frozen = false, .lr_factor = 10}}};
  nn::Trainer trainer(*file.model, nn::cross_entropy, nn::AdamWConfig{.lr = 5e-4},
                      Device(argc == 6 ? argv[5] : "cpu"), {.updates = updates});
  for (int epoch = 1; epoch <= updates.epochs; ++epoch) {
    double total = 0;
    for (const nn::Batch& batch : data)
      total += trainer.step(batch).loss * static_cast<double>(batch.size());
    std::cout << "epoch " << epoch << ": loss " << total / static_cast<double>(pictures.size())
              << '\n';
  }
  nn::save_weights(*file.model, argv[4]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
