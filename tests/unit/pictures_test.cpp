#include <cmath>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;
using namespace std::string_literals;
namespace fs = std::filesystem;

namespace {

/// Of the 8-bit levels, in row-major order. The expected ones are of Pillow 12.3's pixels.
int64_t checksum(const Tensor& picture) {
  int64_t sum = 0;
  for (const float value : picture.to_vector())
    sum = (sum * 31 + std::lround(value * 255)) % 1'000'000'007;
  return sum;
}

}  // namespace

TEST_SUITE("pictures") {
  TEST_CASE("files as cameras and editors save them give Pillow's pixels") {
    for (const auto& [name, shape, sum] : std::vector<std::tuple<std::string, Shape, int64_t>>{
             {"alpha.webp", {1, 3, 16, 24}, 679577434},
             {"exif_after_dqt.jpg", {1, 3, 97, 61}, 223626708},
             {"inks.jpg", {1, 3, 16, 24}, 664069065},
             {"lossy_o6.webp", {1, 3, 24, 16}, 911993677},
             {"mjpeg_no_dht.jpg", {1, 3, 61, 97}, 226548173},
             {"pad_before_sos.jpg", {1, 3, 61, 97}, 226548173},
             {"rawprofile_o6.png", {1, 3, 97, 61}, 759146640},
             {"xmp_o6.jpg", {1, 3, 97, 61}, 125943864}}) {
      const Tensor picture = load_picture("tests/data/pictures/" + name, 3);
      CHECK(picture.shape() == shape);
      CHECK(checksum(picture) == sum);
    }
  }

  TEST_CASE("colours turn grey with Pillow's weights") {
    const TemporaryFolder folder;
    save_picture(folder / "rgb.png", Tensor::from({3, 1, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1}));
    CHECK(load_picture(folder / "rgb.png", 1).to_vector() ==
          std::vector<float>{76.0F / 255, 150.0F / 255, 29.0F / 255});
  }

  TEST_CASE("each filter shrinks and enlarges as Pillow does") {
    for (const auto& [filter, shrunk, enlarged] :
         std::vector<std::tuple<std::string, int64_t, int64_t>>{
             {"bilinear", 667424150, 378618713},
             {"bicubic", 285980528, 256344238},
             {"nearest", 967298658, 631222509}}) {
      ModelFile file = ModelFile::from_json(
          R"({"type": "ReLU", "picture": {"resize": [17, 13], "interpolation": ")" + filter +
          "\"}}");
      const fs::path path = "tests/data/pictures/xmp_o6.jpg";
      CHECK(checksum(file.load_picture(path)) == shrunk);
      file.picture.resize = {90, 70};
      CHECK(checksum(file.picture.apply(load_picture(path))) == enlarged);
      CHECK(ModelFile::from_json(file.to_json()).picture.interpolation ==
            file.picture.interpolation);
    }
  }

  TEST_CASE("a crop with unequal margins starts where torchvision's or transformers' does") {
    const Tensor ramp = Tensor::from({1, 1, 1, 4}, {0, 1, 2, 3});
    CHECK(PictureSettings{.crop = {1}}.apply(ramp).to_vector()[0] == 2);
    CHECK(PictureSettings{.crop = {1}, .crop_rounding = PictureSettings::CropRounding::down}
              .apply(ramp)
              .to_vector()[0] == 1);
  }

  TEST_CASE("a large photograph is resized from its 8-bit pixels") {
    const TemporaryFolder folder;
    const Tensor photograph = Tensor::zeros({3, 1500, 2000}, {}, DType::u8);
    save_picture(folder / "large.jpg", photograph);
    Device().empty_cache();
    ModelFile::load("configs/resnet18.json").load_picture(folder / "large.jpg");
    // All that it took is in the cache now.
    CHECK(Device().memory_use().cached < 3 * photograph.type().bytes() / 2);
  }

  TEST_CASE("grey, palette, RGBA and 16-bit pictures give the same values") {
    const Tensor grey = Tensor::from({1, 1, 2, 3}, {0, 0.2F, 0.4F, 0.6F, 0.8F, 1});
    for (const char* name : {"grey.png", "grey16.png", "palette.png", "rgba.png"}) {
      CHECK_MESSAGE(distance(load_picture(fs::path("tests/data") / name, 3),
                             grey.broadcast_to({1, 3, 2, 3})) == 0,
                    name);
      CHECK_MESSAGE(distance(load_picture(fs::path("tests/data") / name, 1), grey) == 0, name);
    }
    CHECK(load_picture("tests/data/rgba.png").shape() == Shape{1, 4, 2, 3});
  }

  TEST_CASE("a picture is turned the way its Exif tag says") {
    CHECK(distance(load_picture("tests/data/turned.png"), load_picture("tests/data/grey.png")) ==
          0);
    const TemporaryFolder folder;
    save_picture(folder / "plain.jpg", Tensor::random({3, 8, 16}));
    const Tensor stored = load_picture(folder / "plain.jpg");
    const auto first_pixel = [&](char orientation) {
      const std::string exif =
          "\xff\xe1\0\x22"
          "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s +
          orientation + std::string(7, '\0');
      const Tensor turned =
          load_picture(folder.write("turned.jpg", contents(folder / "plain.jpg").insert(2, exif)));
      CHECK(turned.shape() == (orientation > 4 ? Shape{1, 3, 16, 8} : stored.shape()));
      return turned.slice(2, 0, 1).slice(3, 0, 1);
    };
    // The stored row and column that a viewer shows at the top left.
    constexpr std::array<std::array<int, 2>, 8> corners{
        {{0, 0}, {0, 15}, {7, 15}, {7, 0}, {0, 0}, {7, 0}, {7, 15}, {0, 15}}};
    char orientation = 0;
    for (const auto& [row, column] : corners) {
      CHECK(distance(first_pixel(++orientation),
                     stored.slice(2, row, row + 1).slice(3, column, column + 1)) == 0);
    }
  }

  TEST_CASE("pictures are clamped when written, and refused when cut short") {
    const TemporaryFolder folder;
    save_picture(folder / "x.PNG", Tensor::from({1, 3}, {-1, 0.2F, 2}));
    CHECK(load_picture(folder / "x.PNG").to_vector() == std::vector<float>{0, 0.2F, 1});
    save_picture(folder / "x.png", Tensor::from<std::uint8_t>({1, 3}, {0, 51, 255}));
    CHECK(load_picture(folder / "x.png").to_vector() == std::vector<float>{0, 0.2F, 1});
    expect_mentions(
        message_of([&] { save_picture(folder / "y.png", Tensor::zeros({2, 3, 4, 4})); }),
        {"y.png", "not one picture"});
    for (const char* name : {"whole.png", "whole.jpg"}) {
      save_picture(folder / name, Tensor::random({3, 64, 64}));
      const std::string whole = contents(folder / name);
      expect_mentions(message_of([&] {
                        load_picture(folder.write("half", whole.substr(0, whole.size() / 2)));
                      }),
                      {"not a whole"});
    }
    const auto cut =
        folder.write("half", contents("tests/data/pictures/alpha.webp").substr(0, 200));
    expect_mentions(message_of([&] { load_picture(cut); }), {"not a whole WebP"});
  }

  TEST_CASE("the colour of a transparent pixel does not bleed into a resized picture") {
    const Tensor grey_and_alpha = Tensor::from({1, 2, 1, 2}, {1, 0, 0, 1});
    CHECK(PictureSettings{.resize = {1, 1}}.apply(grey_and_alpha).to_vector() ==
          std::vector<float>{0, 128.0F / 255});
  }

  TEST_CASE(
      "a picture is resized, cropped and normalised, with the channels that the model takes") {
    const PictureSettings halve{.resize = {2}, .crop = {1, 2}, .mean = {1}, .std = {2}};
    const Tensor ramp = Tensor::from({8}, {0, 1, 2, 3, 4, 5, 6, 7}).broadcast_to({1, 1, 4, 8});
    CHECK(halve.apply(ramp).to_vector() == std::vector<float>{0.75, 1.75});
    expect_mentions(message_of([&] { PictureSettings{.crop = {5}}.apply(ramp); }), {"cannot crop"});
    CHECK(ModelFile::load("configs/resnet18.json").load_picture("tests/data/grey.png").shape() ==
          Shape{1, 3, 224, 224});
    CHECK(ModelFile::load("configs/lenet.json").load_picture("tests/data/rgba.png").shape() ==
          Shape{1, 1, 32, 32});
    const ModelFile doubled = ModelFile::from_json(R"({"type": "Sequential", "layers": [
        {"type": "Concat", "branches": [{"type": "ReLU"}, {"type": "Identity"}]},
        {"type": "BatchNorm2d", "num_features": 6}]})");
    CHECK(doubled.load_picture("tests/data/grey.png").shape()[1] == 3);
    CHECK(ModelFile::from_json(R"({"type": "ReLU"})")
              .load_picture("tests/data/rgba.png")
              .shape()[1] == 4);
  }

  TEST_CASE("input_shape gives a picture's channels where the layers leave them open") {
    const ModelFile file = ModelFile::from_json(R"({"type": "Linear", "in_features": 3,
        "out_features": 1, "input_shape": [1, 3, 2, 3]})");
    CHECK(file.load_picture("tests/data/rgba.png").shape() == Shape{1, 3, 2, 3});
  }
}
