// How many pictures a second the loader gives, with ImageNet's usual augmentation.

#include <chrono>
#include <iostream>
#include <tarn/tarn.hpp>

using namespace tarn;

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) throw InvalidArgument("usage: loader_speed FOLDER [THREADS]");
  const nn::FolderOptions options{{.crop = {224}, .mean = {0.45}, .std = {0.225}},
                                  {.crop = "resized", .horizontal_flip = 0.5}};
  nn::DataLoader data(nn::PictureFolder(argv[1], options),
                      {.batch = 256, .threads = argc == 3 ? std::stoi(argv[2]) : 0});
  // These bring the memory into use.
  for (int i = 0; i < 4; ++i) data.next();

  const auto start = std::chrono::steady_clock::now();
  double pictures = 0;
  std::chrono::duration<double> elapsed{};
  for (; elapsed.count() < 5; elapsed = std::chrono::steady_clock::now() - start)
    pictures += static_cast<double>(data.next().size());
  std::cout << static_cast<int>(pictures / elapsed.count()) << " pictures a second\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
