#include "core/src/files/pictures/picture.hpp"

#include <fmt/format.h>

#include <cmath>
#include <span>

#include "core/src/files/file.hpp"
#include "core/src/files/pictures/codecs.hpp"

namespace tarn {
namespace {

constexpr int64_t most_picture_bytes = int64_t{1} << 30;

/// `[1, C, H, W]` as a viewer would show `[H, W, C]`.
Tensor upright(const Tensor& stored, int orientation) {
  const Tensor turned = orientation > 4 ? stored.permute({1, 0, 2}) : stored;
  const bool flips_rows = (orientation - 1) % 4 >= 2;
  const bool flips_columns = orientation % 4 >= 2;
  const Shape& shape = turned.shape();
  Shape strides = turned.strides();
  auto* first = static_cast<std::byte*>(turned.raw_data());
  for (const int axis : {0, 1}) {
    if (!(axis == 0 ? flips_rows : flips_columns)) continue;
    first += (shape[axis] - 1) * strides[axis] * size_of(stored.dtype());
    strides[axis] = -strides[axis];
  }
  return Tensor::borrow_strided(first, {1, shape[2], shape[0], shape[1]},
                                {0, 1, strides[0], strides[1]}, stored.dtype(), Device(),
                                std::make_shared<Tensor>(stored));
}

/// With the weights of ITU-R BT.601. Only 8-bit pixels have colours.
Tensor to_grey(const Tensor& rgb) {
  const Shape& shape = rgb.shape();
  const Shape& strides = rgb.strides();
  Tensor grey({{1, 1, shape[2], shape[3]}, DType::u8}, Device());
  const auto* from = rgb.data<std::uint8_t>();
  auto* to = grey.data<std::uint8_t>();
  for (int64_t row = 0; row < shape[2]; ++row) {
    for (int64_t column = 0; column < shape[3]; ++column) {
      const std::uint8_t* red = from + row * strides[2] + column * strides[3];
      *to++ =
          (red[0] * 19595 + red[strides[1]] * 38470 + red[2 * strides[1]] * 7471 + 0x8000) >> 16;
    }
  }
  return grey;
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
  if (shape.elements() > most_picture_bytes)
    throw InvalidArgument(
        fmt::format("{} by {} pixels are too many for a picture; write .npy", shape[2], shape[1]));
  std::vector<float> values = tensor.to_vector();
  const float scale = tensor.dtype() == DType::u8 ? 1 : 255;
  for (float& value : values) value = std::round(value * scale);
  return Tensor::borrow(values.data(), {shape})
      .to(DType::u8)
      .permute({1, 2, 0})
      .to(MemoryFormat::channels_first);
}

}  // namespace

void codecs::throw_damaged(std::string_view format, std::string_view cause) {
  throw InvalidArgument(fmt::format("it is not a whole {} picture ({})", format, printable(cause)));
}

void codecs::require_room(std::string_view file, int64_t width, int64_t height) {
  // Deflate packs at most 1032 bytes into one, and a pixel has at least a bit. JPEG packs less.
  if (width * height <= std::ssize(file) * 1032 * 8) return;
  throw InvalidArgument(
      fmt::format("the file is truncated or damaged: {} bytes cannot hold {} by {} pixels",
                  file.size(), width, height));
}

Tensor read_pixels(const std::filesystem::path& path) {
  return in_file_of(FileKind::picture, path, [&] {
    const std::string file = read_file(path, most_picture_bytes);
    if (kind_by_start(file) != FileKind::picture)
      throw InvalidArgument("it is not a PNG, JPEG or WebP picture");
    const auto decode = file[0] == 'R'   ? codecs::decode_webp
                        : file[1] == 'P' ? codecs::decode_png
                                         : codecs::decode_jpeg;
    const codecs::Decoded picture = decode(file);
    return upright(picture.pixels, codecs::orientation(picture));
  });
}

Tensor with_channels(const Tensor& pixels, int64_t channels) {
  if (channels < 1 || channels > 4)
    throw InvalidArgument(
        fmt::format("a picture has 1 to 4 channels, but {} are needed", channels));
  Shape shape = pixels.shape();
  const int64_t own = shape[1];
  if (channels == own) return pixels;
  const Tensor stored = pixels.slice(1, 0, own < 3 ? 1 : 3);
  shape[1] = channels < 3 ? 1 : 3;
  Tensor colours = (own > 2 && channels < 3 ? to_grey(stored) : stored).broadcast_to(shape);
  if (channels == shape[1]) return colours;

  shape[1] = channels;
  Tensor result = Tensor::full({shape, pixels.dtype()}, pixels.dtype() == DType::u8 ? 255 : 1);
  result.slice(1, 0, channels - 1).copy_from(colours);
  if (own % 2 == 0)
    result.slice(1, channels - 1, channels).copy_from(pixels.slice(1, own - 1, own));
  return result;
}

Tensor in_unit_range(const Tensor& pixels) {
  Tensor values({pixels.shape()}, Device());
  values.copy_from(pixels);
  if (pixels.dtype() != DType::u8) return values;
  for (float& value : std::span(values.data<float>(), values.shape().elements())) value /= 255;
  return values;
}

Tensor load_picture(const std::filesystem::path& path, int channels) {
  const Tensor pixels = read_pixels(path);
  return in_file(path, [&] {
    return in_unit_range(channels == 0 ? pixels : with_channels(pixels, channels));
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
    return as_jpeg ? codecs::encode_jpeg(pixels) : codecs::encode_png(pixels);
  }));
}

void save_picture(const std::filesystem::path& path, const Tensor& tensor) {
  PendingFile file(path);
  write_picture(file, tensor);
  file.commit();
}

}  // namespace tarn
