// What `./dev demo` runs: demo MODEL.json OUTPUT.png [PICTURE]

#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

namespace {

/// Rings that tighten outwards, in which pooling is easy to see.
Tensor draw_rings() {
  constexpr int height = 384;
  constexpr int width = 512;
  std::vector<float> values;
  for (int channel = 0; channel < 3; ++channel) {
    for (int row = 0; row < height; ++row) {
      for (int column = 0; column < width; ++column) {
        const double radius = std::hypot(row - height / 2, column - width / 2);
        values.push_back(
            static_cast<float>(std::pow(std::sin(radius * radius / 1500 + channel), 6)));
      }
    }
  }
  return Tensor::from({1, 3, height, width}, values);
}

void run_on(const std::string& name, const nn::Module& model, const Tensor& picture,
            const std::vector<float>& expected) {
  const Tensor x = picture.to(Device(name));
  const std::vector<float> values = model.forward(x).to_vector();
  float difference = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    difference = std::max(difference, std::abs(values[i] - expected[i]));

  const auto start = std::chrono::steady_clock::now();
  model.forward(x).device().synchronize();
  const auto time = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::steady_clock::now() - start);
  std::cout << std::right << std::setw(8) << time.count() << " us, within " << difference
            << " of cpu\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) throw InvalidArgument("usage: demo MODEL.json OUTPUT.png [PICTURE]");
  const nn::ModelFile file = nn::ModelFile::load(argv[1]);
  const Tensor picture = argc == 4 ? file.load_picture(argv[3]) : draw_rings();
  std::cout << nn::summarize(*file.model, picture.shape()) << '\n';

  const Tensor pooled = file.model->forward(picture);
  for (const std::string& name : Device::names()) {
    std::cout << std::left << std::setw(10) << name;
    try {
      run_on(name, *file.model, picture, pooled.to_vector());
    } catch (const Unsupported& error) {
      std::cout << error.what() << '\n';
    }
  }
  save_picture(argv[2], pooled);
  std::cout << "\nWrote " << argv[2] << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
