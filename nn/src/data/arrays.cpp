#include <fmt/format.h>

#include <span>

#include "core/src/files/pictures/picture.hpp"
#include "nn/src/data/augmentation.hpp"
#include "nn/src/fingerprint.hpp"

namespace tarn::nn {
namespace {

using Interpolation = PictureSettings::Interpolation;

/// Whether the array has a value for each pixel of those pictures.
bool lies_over(const Tensor& array, const Tensor& pictures) {
  const Shape& shape = array.shape();
  return shape.rank() >= 3 && shape.end()[-2] == pictures.shape()[2] &&
         shape.back() == pictures.shape()[3];
}

/// One sample of such an array. Integers are labels, which must not be blended.
Tensor framed_too(const Tensor& sample, const Framing& framing, Interpolation interpolation,
                  int64_t padding_label) {
  Shape shape = sample.shape();
  const Tensor planes = sample.reshape({1, -1, shape.end()[-2], shape.back()}).to(DType::f32);
  shape.end()[-2] = framing.rows.cut.kept;
  shape.back() = framing.columns.cut.kept;
  if (is_floating(sample.dtype()))
    return framed_values(planes, framing, interpolation, 0).reshape(shape);
  const bool is_mask = sample.dtype() == DType::boolean;
  return framed_values(planes, framing, Interpolation::nearest,
                       is_mask ? 0 : static_cast<float>(padding_label))
      .reshape(shape)
      .to(is_mask ? DType::boolean : DType::i64);
}

void require_pictures(const Batch& all, bool is_augmented) {
  const Tensor& pictures = all.inputs[0];
  if (pictures.shape().rank() != 4 || pictures.shape().elements() == 0) {
    throw InvalidArgument(fmt::format(
        "the data is {}, but must be [N, C, H, W] to be cropped, flipped or taken for pictures",
        to_string(pictures.shape())));
  }
  for (const Tensor& target : all.targets) {
    if (is_augmented && target.shape().rank() >= 3 && !lies_over(target, pictures)) {
      throw InvalidArgument(fmt::format(
          "the labels {} cannot be cropped and flipped with the data {}: their sizes differ",
          to_string(target.shape()), to_string(pictures.shape())));
    }
  }
}

}  // namespace

Arrays::Arrays(Tensors inputs, Tensors targets, ArrayOptions options)
    : all_{std::move(inputs), std::move(targets)}, options_(std::move(options)) {
  if (all_.inputs.empty()) throw InvalidArgument("there is no data");
  for (Tensors* list : {&all_.inputs, &all_.targets}) {
    for (Tensor& array : *list) {
      if (array.shape().rank() == 0)
        throw InvalidArgument("an array is one number, but needs a first axis for the samples");
      if (array.shape()[0] != size()) {
        throw InvalidArgument(fmt::format(
            "the data has {} samples, but {} {}", size(),
            list == &all_.inputs ? "another input has" : "the labels have", array.shape()[0]));
      }
      array = array.to(Device());
    }
  }
  check(options_.augmentation);
  if (options_.picture) check(*options_.picture);
  const bool is_augmented = options_.augmentation != Augmentation();
  reframes_ = is_augmented || options_.picture;
  if (reframes_ && size() > 0) require_pictures(all_, is_augmented);
}

Batch Arrays::sample(int64_t index, std::uint64_t seed) const {
  Batch one = all_;
  for (Tensors* list : {&one.inputs, &one.targets}) {
    for (Tensor& array : *list)
      array = array.slice(0, index, index + 1).to(MemoryFormat::channels_first);
  }
  if (!reframes_) return one;

  const Tensor picture = one.inputs[0];
  const PictureSettings settings = options_.picture.value_or(PictureSettings());
  const Framing framing = random_framing(picture.shape(), settings, options_.augmentation, seed);
  const bool is_in_8_bits = options_.picture && picture.dtype() == DType::u8;
  Tensor pixels = is_in_8_bits ? picture : picture.to(DType::f32);
  if (is_in_8_bits && settings.mean.size() > 1)
    pixels = with_channels(pixels, std::ssize(settings.mean));
  one.inputs[0] = options_.picture ? framed(pixels, framing, settings)
                                   : framed_values(pixels, framing, settings.interpolation, 0);
  for (Tensor& input : std::span(one.inputs).subspan(1)) {
    if (lies_over(input, picture)) input = framed_too(input, framing, settings.interpolation, 0);
  }
  for (Tensor& target : one.targets) {
    if (lies_over(target, picture))
      target = framed_too(target, framing, settings.interpolation, options_.padding_label);
  }
  return one;
}

std::string Arrays::fingerprint() const {
  Fingerprint values;
  for (const Tensors* list : {&all_.inputs, &all_.targets}) {
    for (const Tensor& array : *list) values.add(array);
  }
  return fmt::format("{} samples with the checksum {}", size(), values.text());
}

}  // namespace tarn::nn
