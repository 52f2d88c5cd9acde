#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "core/src/files/pictures/codecs.hpp"

// They need FILE and size_t to be declared, and come in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace tarn::codecs {
namespace {

using namespace std::string_view_literals;

[[noreturn]] void fail(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  if (codec->err->msg_code == JERR_OUT_OF_MEMORY)
    throw OutOfMemory("out of host memory for a JPEG picture");
  if (codec->is_decompressor == FALSE)
    throw InvalidArgument(message.data() + std::string("; write .npy"));
  throw_damaged("JPEG", message.data());
}

/// The library would make up the rows that are missing. Its other warnings are about stray bytes.
void warn(j_common_ptr codec, int /*level*/) {
  if (codec->err->msg_code == JWRN_JPEG_EOF || codec->err->msg_code == JWRN_HIT_MARKER) fail(codec);
}

/// A compressor or a decompressor whose errors are exceptions.
template <class Codec>
struct Throwing : Codec {
  Throwing() : Codec{} {
    this->err = jpeg_std_error(&errors);
    errors.error_exit = fail;
    errors.emit_message = warn;
  }
  ~Throwing() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }
  Throwing(const Throwing&) = delete;
  Throwing& operator=(const Throwing&) = delete;

  jpeg_error_mgr errors{};
};

void read_metadata(const jpeg_decompress_struct& codec, Decoded& picture) {
  constexpr std::string_view exif = "Exif\0\0"sv;
  for (auto* marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(exif)) picture.exif += data.substr(exif.size());
    if (data.starts_with("http://ns.adobe.com/xap/1.0/\0"sv)) picture.xmp = data;
  }
}

/// In place, leaving the first three channels. As Adobe writes the inks, 255 is none.
Tensor inks_to_rgb(const Tensor& pixels) {
  auto* values = pixels.data<std::uint8_t>();
  for (int64_t i = 0; i < pixels.shape().elements(); i += 4) {
    const int light = values[i + 3];
    for (std::uint8_t& value : std::span(values + i, 3))
      value = light - ((255 - value) * light + 127) / 255;
  }
  return pixels.slice(2, 0, 3);
}

}  // namespace

Decoded decode_jpeg(std::string_view file) {
  Throwing<jpeg_decompress_struct> codec;
  jpeg_create_decompress(&codec);
  jpeg_mem_src(&codec, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&codec, TRUE);
  require_room(file, codec.image_width, codec.image_height);
  if (codec.num_components == 2 || codec.num_components > 4)
    throw_damaged("JPEG", "it is neither grey, RGB nor CMYK");
  Decoded picture;
  read_metadata(codec, picture);

  jpeg_start_decompress(&codec);
  picture.pixels = Tensor(
      {{codec.output_height, codec.output_width, codec.output_components}, DType::u8}, Device());
  while (codec.output_scanline < codec.output_height) {
    auto* row =
        picture.pixels.data<JSAMPLE>() + codec.output_scanline * picture.pixels.strides()[0];
    jpeg_read_scanlines(&codec, &row, 1);
  }
  if (codec.output_components == 4) picture.pixels = inks_to_rgb(picture.pixels);
  return picture;
}

std::string encode_jpeg(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  Throwing<jpeg_compress_struct> codec;
  jpeg_create_compress(&codec);
  char* bytes = nullptr;
  std::size_t size = 0;
  const auto close = [&bytes](std::FILE* stream) {
    std::fclose(stream);
    std::free(bytes);
  };
  const std::unique_ptr<std::FILE, decltype(close)> stream(open_memstream(&bytes, &size), close);
  if (stream == nullptr) throw std::bad_alloc();
  jpeg_stdio_dest(&codec, stream.get());
  codec.image_height = shape[0];
  codec.image_width = shape[1];
  codec.input_components = static_cast<int>(shape[2]);
  codec.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, 95, TRUE);
  // Colours keep their full resolution.
  codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
  jpeg_start_compress(&codec, TRUE);
  while (codec.next_scanline < codec.image_height) {
    auto* row = pixels.data<JSAMPLE>() + codec.next_scanline * shape[1] * shape[2];
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  return {bytes, size};
}

}  // namespace tarn::codecs
