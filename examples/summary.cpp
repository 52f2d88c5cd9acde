// Prints what a model costs, from shapes alone: it needs no weights.

#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main() {
  const nn::ModelFile file = nn::ModelFile::load("configs/resnet18.json");
  std::cout << nn::summarize(*file.model, {1, 3, 224, 224}).to_string({.depth = 1});
}
