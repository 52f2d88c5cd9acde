#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/src/files/file.hpp"
#include "core/src/files/stb.hpp"

namespace tarn {
namespace {

constexpr int64_t most_picture_bytes = int64_t{1} << 30;

/// How a camera was held, from a JPEG's Exif segment: 1 to 8, where 1 is upright.
int exif_orientation(std::string_view file) {
  bool big_endian = true;
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= file.size(); ++i) {
      value = value << 8 | static_cast<unsigned char>(file[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  if (number(0, 2) != 0xffd8) return 1;
  constexpr std::size_t exif_segment = 0xffe1;
  constexpr std::size_t exif_signature = 0x45786966;
  constexpr std::size_t orientation_tag = 0x112;
  std::size_t segment = 2;
  while (number(segment, 2) != exif_segment || number(segment + 4, 4) != exif_signature) {
    if (number(segment, 2) < 0xffe0) return 1;
    segment += 2 + number(segment + 2, 2);
  }
  const std::size_t tiff = segment + 10;
  big_endian = number(tiff, 1) == 'M';
  const std::size_t directory = tiff + number(tiff + 4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    const std::size_t value = number(entry + 8, 2);
    if (number(entry, 2) == orientation_tag && value >= 1 && value <= 8)
      return static_cast<int>(value);
  }
  return 1;
}

/// `[1, C, H, W]` as a viewer would show `[H, W, C]`.
Tensor upright(const Tensor& stored, int orientation) {
  const Tensor turned = orientation > 4 ? stored.permute({1, 0, 2}) : stored;
  const bool flips_rows = (orientation - 1) % 4 >= 2;
  const bool flips_columns = orientation % 4 >= 2;
  const Shape& shape = turned.shape();
  Shape strides = turned.strides();
  auto* first = turned.data<float>();
  for (const int axis : {0, 1}) {
    if (!(axis == 0 ? flips_rows : flips_columns)) continue;
    first += (shape[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  Tensor picture({{1, shape[2], shape[0], shape[1]}}, Device());
  picture.copy_from(
      Tensor::borrow_strided(first, picture.shape(), {0, 1, strides[0], strides[1]}, DType::f32));
  return picture;
}

/// u8 `[H, W, C]`.
Tensor to_pixels(const Tensor& tensor) {
  Shape shape = tensor.shape();
  if (shape.rank() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.rank() == 2) shape.insert(shape.begin(), 1);
  if (shape.rank() != 3 || shape[0] > 4 || shape.elements() == 0) {
    throw InvalidArgument(fmt::format("{} is not one picture with 1 to 4 channels; write .npy",
                                      to_string(tensor.shape())));
  }
  std::vector<float> values = tensor.to_vector();
  for (float& value : values) value = std::round(value * 255);
  return Tensor::borrow(values.data(), {shape})
      .to(DType::u8)
      .permute({1, 2, 0})
      .to(MemoryFormat::channels_first);
}

}  // namespace

Tensor load_picture(const std::filesystem::path& path, int channels) {
  return in_file(path, [&] {
    if (channels < 0 || channels > 4) {
      throw InvalidArgument(
          fmt::format("a picture has 1 to 4 channels, but {} are needed", channels));
    }
    const std::string bytes = read_file(path, most_picture_bytes);
    return upright(stb::decode(bytes, channels), exif_orientation(bytes));
  });
}

void write_picture(PendingFile& file, const Tensor& tensor) {
  file.write(in_file(file.path(), [&] {
    const std::string extension = lower_case(file.path().extension().string());
    const bool as_jpeg = extension == ".jpg" || extension == ".jpeg";
    if (!as_jpeg && extension != ".png")
      throw InvalidArgument("pictures are written as .png, .jpg or .jpeg");
    const Tensor pixels = to_pixels(tensor);
    if (as_jpeg && pixels.shape()[2] % 2 == 0)
      throw InvalidArgument("JPEG cannot hold the alpha channel; write .png");
    return stb::encode(pixels, as_jpeg);
  }));
}

void save_picture(const std::filesystem::path& path, const Tensor& tensor) {
  PendingFile file(path);
  write_picture(file, tensor);
  file.commit();
}

}  // namespace tarn
