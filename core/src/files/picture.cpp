#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/src/files/file.hpp"
#include "core/src/files/stb.hpp"

namespace tarn {
namespace {

constexpr int64_t most_picture_bytes = int64_t{1} << 30;

/// 0 past the end of the file.
std::size_t number_at(std::string_view file, std::size_t at, std::size_t bytes,
                      bool big_endian = true) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < bytes && at + bytes <= file.size(); ++i) {
    value = value << 8 | static_cast<unsigned char>(file[at + (big_endian ? i : bytes - 1 - i)]);
  }
  return value;
}

/// The file from where its Exif data starts, or nothing.
std::string_view find_exif(std::string_view file) {
  const auto has = [&](std::size_t at, std::string_view text) {
    return at < file.size() && file.substr(at).starts_with(text);
  };
  if (has(1, "PNG")) {
    for (std::size_t chunk = 8; chunk < file.size(); chunk += 12 + number_at(file, chunk, 4)) {
      if (has(chunk + 4, "eXIf")) return file.substr(chunk + 8);
    }
  }
  // A JPEG's application segments come first.
  for (std::size_t segment = 2; number_at(file, segment, 2) >= 0xffe0;
       segment += 2 + number_at(file, segment + 2, 2)) {
    if (has(segment + 4, {"Exif\0\0", 6})) return file.substr(segment + 10);
  }
  return {};
}

/// Whether a JPEG lacks its end marker. Newer versions of stb would make up the missing rows.
bool is_cut_jpeg(std::string_view file) {
  constexpr std::size_t start_of_scan = 0xffda;
  if (!file.starts_with("\xff\xd8")) return false;
  // A thumbnail in the segments before the scan has an end marker of its own.
  std::size_t at = 2;
  while (number_at(file, at, 1) == 0xff && number_at(file, at, 2) != start_of_scan)
    at += number_at(file, at + 1, 1) == 0xff ? 1 : 2 + number_at(file, at + 2, 2);
  return file.find("\xff\xd9", at) == std::string_view::npos;
}

/// How the camera was held: 1 to 8, where 1 is upright.
int orientation_in(std::string_view exif) {
  constexpr std::size_t orientation_tag = 0x112;
  const auto number = [&](std::size_t at, std::size_t bytes) {
    return number_at(exif, at, bytes, exif.starts_with('M'));
  };
  const std::size_t directory = number(4, 4);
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
  const float scale = tensor.dtype() == DType::u8 ? 1 : 255;
  for (float& value : values) value = std::round(value * scale);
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
    if (is_cut_jpeg(bytes)) throw InvalidArgument("it is not a whole JPEG picture (it ends early)");
    return upright(stb::decode(bytes, channels), orientation_in(find_exif(bytes)));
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
