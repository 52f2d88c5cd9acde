#include <webp/decode.h>
#include <webp/demux.h>

#include "core/src/files/pictures/codecs.hpp"

namespace tarn::codecs {
namespace {

std::string chunk(const WebPDemuxer* parts, const char* name) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(parts, name, 1, &found) == 0) return {};
  return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
}

}  // namespace

Decoded decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> parts(WebPDemux(&data),
                                                                       WebPDemuxDelete);
  WebPBitstreamFeatures canvas{};
  WebPIterator frame{};
  if (parts == nullptr || WebPGetFeatures(data.bytes, data.size, &canvas) != VP8_STATUS_OK ||
      WebPDemuxGetFrame(parts.get(), 1, &frame) == 0) {
    throw_damaged("WebP", "it ends early, or its header is damaged");
  }
  // An animation gives its first frame, which may cover only part of the canvas.
  if (canvas.has_animation != 0) require_room(file, canvas.width, canvas.height);
  const int channels = canvas.has_alpha != 0 ? 4 : 3;
  const Tensor pixels = Tensor::zeros({canvas.height, canvas.width, channels}, Device(), DType::u8);
  const int64_t start = frame.y_offset * pixels.strides()[0] + frame.x_offset * channels;
  const auto decode = channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(frame.fragment.bytes, frame.fragment.size, pixels.data<std::uint8_t>() + start,
             pixels.shape().elements() - start, canvas.width * channels) == nullptr) {
    throw_damaged("WebP", "its pixels are damaged");
  }
  return {pixels, chunk(parts.get(), "EXIF"), chunk(parts.get(), "XMP ")};
}

}  // namespace tarn::codecs
