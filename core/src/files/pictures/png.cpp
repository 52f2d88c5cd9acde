#include <png.h>

#include <charconv>
#include <span>

#include "core/src/files/pictures/codecs.hpp"

namespace tarn::codecs {
namespace {

/// Whose errors are exceptions. Its warnings are about chunks that the pixels do not need.
struct Reader {
  Reader() {
    if (info == nullptr) throw std::bad_alloc();
  }
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* cause) { throw_damaged("PNG", cause); },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

void take_bytes(png_structp png, png_bytep to, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) throw_damaged("PNG", "it ends early");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
}

/// ImageMagick's form: an empty line, a name, a length, and then lines of hexadecimal digits.
std::string from_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return letter <= ' '; });
  std::string bytes;
  for (std::size_t i = 0; i + 1 < digits.size(); i += 2) {
    unsigned char byte = 0;
    std::from_chars(&digits[i], &digits[i] + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

void read_metadata(const Reader& reader, Decoded& picture) {
  const auto read_text = [&](std::string_view key, std::string_view text) {
    if (key == "exif") picture.exif = text;
    if (key == "Raw profile type exif" && picture.exif.empty())
      picture.exif = from_raw_profile(text);
    if (key == "XML:com.adobe.xmp") picture.xmp = text;
  };
  png_textp texts = nullptr;
  const int text_count = png_get_text(reader.png, reader.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, text_count)) read_text(text.key, text.text);

  png_unknown_chunkp chunks = nullptr;
  const int chunk_count = png_get_unknown_chunks(reader.png, reader.info, &chunks);
  for (const png_unknown_chunk& chunk : std::span(chunks, chunk_count)) {
    const std::string_view data(reinterpret_cast<const char*>(chunk.data), chunk.size);
    const std::size_t key_end = data.find('\0');
    chunk.name[0] == 'e' ? read_text("exif", data)
                         : read_text(data.substr(0, key_end), data.substr(key_end + 1));
  }
}

/// From pairs of bytes, the high one first.
Tensor from_16_bits(const Tensor& bytes) {
  const Shape& shape = bytes.shape();
  Tensor values({{shape[0], shape[1], shape[2] / 2}}, Device());
  const auto* pair = bytes.data<std::uint8_t>();
  for (float& value : std::span(values.data<float>(), values.shape().elements())) {
    value = static_cast<float>(pair[0] << 8 | pair[1]) / 65535;
    pair += 2;
  }
  return values;
}

}  // namespace

Decoded decode_png(std::string_view file) {
  const Reader reader;
  const auto& [png, info] = reader;
  std::string_view rest = file;
  png_set_read_fn(png, &rest, take_bytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // As they are, because libpng drops Exif data that has a prefix, and cuts text at a zero byte.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS,
                              reinterpret_cast<png_const_bytep>("eXIf\0tEXt"), 2);
  png_read_info(png, info);
  const int64_t width = png_get_image_width(png, info);
  const int64_t height = png_get_image_height(png, info);
  require_room(file, width, height);

  png_set_expand(png);
  if (png_get_color_type(png, info) != PNG_COLOR_TYPE_GRAY) png_set_strip_16(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const auto row_bytes = static_cast<int64_t>(png_get_rowbytes(png, info));
  Decoded picture{Tensor({{height, width, row_bytes / width}, DType::u8}, Device())};
  for (int64_t row = 0; row < passes * height; ++row)
    png_read_row(png, picture.pixels.data<png_byte>() + row % height * row_bytes, nullptr);
  if (png_get_bit_depth(png, info) == 16) picture.pixels = from_16_bits(picture.pixels);

  try {
    png_read_end(png, info);
  } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): the pixels are whole.
  }
  read_metadata(reader, picture);
  return picture;
}

std::string encode_png(const Tensor& pixels) {
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                               PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = pixels.shape()[0];
  image.width = pixels.shape()[1];
  image.format = formats.at(pixels.shape()[2] - 1);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.raw_data(), 0, nullptr) == 0)
    throw InvalidArgument(image.message + std::string("; write .npy"));
  bytes.resize(size);
  return bytes;
}

}  // namespace tarn::codecs
