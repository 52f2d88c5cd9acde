#include "nn/src/data/augmentation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/src/config/fields.hpp"
#include "nn/src/data/draws.hpp"

namespace tarn::nn {
namespace {

/// The height and width that torchvision's RandomResizedCrop would take from such a picture.
Shape random_box(const Shape& pixels, const Augmentation& augmentation, Draws& draws) {
  constexpr int attempts = 10;
  const auto height = static_cast<double>(pixels[2]);
  const auto width = static_cast<double>(pixels[3]);
  const std::vector<double>& ratios = augmentation.ratio;
  const auto whole = [](double side) { return std::max<int64_t>(std::llround(side), 1); };
  for (int i = 0; i < attempts; ++i) {
    const double area =
        height * width * draws.between(augmentation.scale[0], augmentation.scale[1]);
    const double ratio = std::exp(draws.between(std::log(ratios[0]), std::log(ratios[1])));
    Shape box{whole(std::sqrt(area / ratio)), whole(std::sqrt(area * ratio))};
    if (box[0] <= pixels[2] && box[1] <= pixels[3]) return box;
  }
  return {whole(std::min(height, width / ratios[0])), whole(std::min(width, height * ratios[1]))};
}

}  // namespace

Fields Augmentation::fields() {
  return {{.key = "crop",
           .member = &crop,
           .about = "Which part of each picture is taken.",
           .choices = {"centre", "random", "resized"}},
          {.key = "padding",
           .member = &padding,
           .about = "The cells added on each side before a `random` crop.",
           .least = 0,
           .most = 1e6},
          {.key = "scale",
           .member = &scale,
           .about = "The least and the greatest share of the area in a `resized` crop.",
           .least = 0,
           .most = 1},
          {.key = "ratio",
           .member = &ratio,
           .about = "Its least and greatest width over height.",
           .least = 1e-6,
           .most = 1e6},
          probability_field("horizontal_flip", horizontal_flip,
                            "The chance that left and right are swapped."),
          probability_field("vertical_flip", vertical_flip,
                            "The chance that top and bottom are swapped.")};
}

void check(const Augmentation& augmentation) {
  augmentation.check();
  const Augmentation defaults;
  for (const auto& [key, member] :
       {std::pair("scale", &Augmentation::scale), {"ratio", &Augmentation::ratio}}) {
    const std::vector<double>& range = augmentation.*member;
    if (range.size() != 2 || range[0] > range[1])
      throw InvalidArgument(fmt::format("{} must be a least and a greatest value", key));
    if (augmentation.crop != "resized" && range != defaults.*member)
      throw InvalidArgument(fmt::format(R"({} needs the crop "resized")", key));
  }
  if (augmentation.padding > 0 && augmentation.crop != "random")
    throw InvalidArgument(R"(padding needs the crop "random")");
}

Framing random_framing(const Shape& pixels, const PictureSettings& settings,
                       const Augmentation& augmentation, std::uint64_t seed) {
  Draws draws(seed);
  const int64_t padding = augmentation.padding;
  const bool resizes = augmentation.crop == "resized";
  // Such a crop stretches whatever it takes, so the picture may be smaller than it.
  const Shape& crop = settings.crop;
  Framing framing = resizes && !crop.empty()
                        ? centred(pixels, {.resize = {crop.front(), crop.back()}})
                        : centred(pixels, settings, padding);
  const Shape box = resizes ? random_box(pixels, augmentation, draws) : Shape();
  for (const int i : {0, 1}) {
    Framing::Axis& axis = i == 0 ? framing.rows : framing.columns;
    Cut& cut = axis.cut;
    if (resizes) {
      const int64_t first = draws.below(pixels[2 + i] - box[i] + 1);
      axis = {{first, first + box[i]}, {cut.kept, 0, cut.kept}};
    } else if (augmentation.crop == "random") {
      cut.first = draws.below(cut.length + 2 * padding - cut.kept + 1) - padding;
    }
    axis.is_flipped =
        draws.chance(i == 0 ? augmentation.vertical_flip : augmentation.horizontal_flip);
  }
  return framing;
}

}  // namespace tarn::nn
