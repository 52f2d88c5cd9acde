// The five likeliest ImageNet classes of a photograph.

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <sstream>
#include <tarn/tarn.hpp>

using namespace tarn;

namespace {

/// The ILSVRC 2012 classes of ImageNet, by their first names in WordNet, as timm lists them.
std::vector<std::string> class_names() {
  std::istringstream lines(
#include "imagenet_classes.txt.inc"
  );
  std::vector<std::string> names;
  for (std::string line; std::getline(lines, line);) names.push_back(line);
  return names;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4 || argc > 5)
    throw InvalidArgument("usage: classify MODEL.json WEIGHTS.safetensors PHOTOGRAPH [BACKEND]");
  const Device device(argc == 5 ? argv[4] : "cpu");
  nn::ModelFile file = nn::ModelFile::load(argv[1]);
  file.load_weights(argv[2]);
  const Tensor x = file.load_picture(argv[3]).to(device);

  const Tensor logits = nn::compile(*file.model, device, x.type()).forward(x);
  const std::vector<float> odds = nn::softmax(logits, 1).to_vector();

  std::vector<std::size_t> ranking(odds.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::sort(ranking, std::greater(), [&](std::size_t i) { return odds[i]; });
  ranking.resize(std::min<std::size_t>(ranking.size(), 5));
  const std::vector<std::string> names = class_names();
  for (const std::size_t i : ranking) {
    std::cout << std::fixed << std::setprecision(1) << std::setw(5) << 100 * odds[i] << "%  "
              << std::setw(3) << i << "  " << names.at(i) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
