#include <optional>

#include "core/src/files/pictures/codecs.hpp"

namespace tarn::codecs {
namespace {

using namespace std::string_view_literals;

std::optional<std::size_t> in_exif(std::string_view exif) {
  constexpr std::string_view prefix = "Exif\0\0"sv;
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t short_type = 3;
  while (exif.starts_with(prefix)) exif.remove_prefix(prefix.size());
  // 0 past the end.
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value =
          value << 8 | static_cast<unsigned char>(exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)]);
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) == orientation_tag)
      return number(entry + 8, number(entry + 2, 2) == short_type ? 2 : 4);
  }
  return std::nullopt;
}

/// As an attribute or as an element.
std::size_t in_xmp(std::string_view xmp) {
  for (const std::string_view key : {"tiff:Orientation=\""sv, "tiff:Orientation>"sv}) {
    const std::size_t at = xmp.find(key);
    if (at != std::string_view::npos && at + key.size() < xmp.size())
      return xmp[at + key.size()] - '0';
  }
  return 1;
}

}  // namespace

int orientation(const Decoded& picture) {
  const std::size_t value = in_exif(picture.exif).value_or(in_xmp(picture.xmp));
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace tarn::codecs
