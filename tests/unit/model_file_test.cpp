#include <fmt/core.h>

#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

std::string refusal(std::string_view json) {
  return message_of([&] { ModelFile::from_json(json); });
}

std::string nested(int depth) {
  return depth == 0 ? R"({"type": "ReLU"})"
                    : R"({"type": "Sequential", "layers": [)" + nested(depth - 1) + "]}";
}

/// Blocks B1 to B`count`, each `pattern` with @ for the block before it.
std::string chain_of_blocks(int count, const std::string& first, const std::string& pattern) {
  std::string blocks = R"("B0": )" + first;
  for (int i = 1; i <= count; ++i) {
    blocks += fmt::format(R"(, "B{}": )", i);
    for (const char letter : pattern)
      blocks += letter == '@' ? fmt::format(R"("B{}")", i - 1) : std::string(1, letter);
  }
  return fmt::format(R"({{"blocks": {{{}}}, "type": "B{}", "x": 1}})", blocks, count);
}

}  // namespace

TEST_SUITE("model_files") {
  TEST_CASE("children keep their names, and unnamed ones are numbered") {
    const ModelFile file =
        ModelFile::from_json(R"({"type": "sequential", "name": "stem", "input_shape": [1, 2, 4, 4],
        "layers": [{"name": "pöol", "type": "MaxPool2d", "kernel_size": 2}, {"type": "GlobalAvgPool2d"}]})");
    CHECK(file.model->name() == "stem");
    CHECK(file.input_shape == Shape{1, 2, 4, 4});
    CHECK(file.model->child("pöol").type() == "MaxPool2d");
    CHECK(file.model->child("1").type() == "GlobalAvgPool2d");
    CHECK(ModelFile::from_json(R"({"kernel_size": 2})", "avgpool1d").model->type() == "AvgPool1d");
  }

  TEST_CASE("a block's arguments stand for whole values, layers included") {
    const ModelFile file = ModelFile::from_json(R"({"blocks": {
        "Pool": {"type": "$kind", "kernel_size": ["$k", 1]},
        "Twice": {"type": "Sequential", "layers": ["$layer", {"type": "Pool", "kind": "MaxPool2d", "k": "$k"}]}},
      "type": "Twice", "k": 3, "layer": {"type": "Pool", "name": "first", "kind": "AvgPool2d", "k": 5}})");
    expect_mentions(to_string(*file.model), {"Twice {", "first: AvgPool2d {kernel_size: [5, 1]",
                                             "1: MaxPool2d {kernel_size: [3, 1]"});
  }

  TEST_CASE("errors give the place in the file") {
    CHECK(
        refusal(
            R"({"type": "Sequential", "layers": [{"type": "ReLU"}, {"name": "pool1", "type": "MaxPool2d", "kernel_size": 2, "cell_mode": 1}]})") ==
        R"(/layers/1 (MaxPool2d "pool1"): unknown key "cell_mode"; did you mean "ceil_mode"?)");
    const std::string blocks =
        R"({"blocks": {"Pool": {"type": "MaxPool2d", "kernel_size": "$k"}}, "type": "Sequential", "layers": [)";
    expect_mentions(refusal(blocks + R"({"type": "Pool", "k": 0}]})"),
                    {"/layers/0 > /blocks/Pool (MaxPool2d): kernel_size"});
    expect_mentions(refusal(blocks + R"({"type": "Pool"}]})"),
                    {"/layers/0 (Pool)", R"("k" is missing)"});
    expect_mentions(refusal(blocks + R"({"type": "Pool", "k": 2, "strides": 1}]})"),
                    {R"(unknown key "strides")"});
    expect_mentions(
        refusal(blocks + R"({"type": "ReLU", "name": "a"}, {"type": "ReLU", "name": "a"}]})"),
        {R"(two layers are named "a")"});
    expect_mentions(refusal(blocks + "3]}"), {"/layers/0", "not a layer"});
    expect_mentions(refusal(R"({"type": "MaxPol2d"})"), {R"(did you mean "MaxPool2d"?)"});
    expect_mentions(refusal(R"({"type": "AveragePooling2D", "pool_size": 2})"),
                    {"AvgPool2d", "count_include_pad: false"});
    expect_mentions(refusal(R"({"kernel_size": 2})"), {"--type"});
    expect_mentions(refusal(R"({"type": "ReLU", "picture": {"std": 0}})"), {"/picture: std"});
    expect_mentions(
        refusal(
            R"({"type": "Conv2d", "in_channels": 3, "out_channels": 4, "kernel_size": 1, "groups": 2})"),
        {"groups is 2"});
  }

  TEST_CASE("what passes a limit is refused") {
    CHECK(ModelFile::from_json(nested(64)).model->children().size() == 1);
    expect_mentions(refusal(nested(65)), {"limit of 64"});
    expect_mentions(refusal(std::string(100'000, '[')), {"nested deeper"});
    expect_mentions(refusal(nested(0) + std::string(16 << 20, ' ')), {"16 MiB"});
    expect_mentions(
        refusal(
            R"({"blocks": {"A": {"type": "Sequential", "layers": [{"type": "A"}]}}, "type": "A"})"),
        {"contains itself"});
    const std::string pool = R"({"type": "MaxPool1d", "kernel_size": "$x"})";
    expect_mentions(
        refusal(chain_of_blocks(
            40, pool,
            R"({"type": "Sequential", "layers": [{"type": @, "x": "$x"}, {"type": @, "x": "$x"}]})")),
        {"1000000 layers"});
    expect_mentions(refusal(chain_of_blocks(40, pool, R"({"type": @, "x": ["$x", "$x"]})")),
                    {"too long"});
    expect_mentions(refusal(chain_of_blocks(300, pool, R"({"type": @, "x": "$x"})")),
                    {"blocks are nested deeper"});
  }

  TEST_CASE("the shipped models have PyTorch's parameter counts, and survive saving") {
    const TemporaryFolder folder;
    for (const auto& [name, count] : std::map<std::string, int64_t>{{"lenet", 61'706},
                                                                    {"alexnet", 61'100'840},
                                                                    {"vgg16", 138'357'544},
                                                                    {"googlenet", 6'624'904},
                                                                    {"resnet18", 11'689'512},
                                                                    {"resnet50", 25'557'032}}) {
      const ModelFile file = ModelFile::load("configs/" + name + ".json");
      CHECK(file.model->parameter_count() == count);
      file.save(folder / "saved.json");
      const ModelFile again = ModelFile::load(folder / "saved.json");
      CHECK(again.to_json() == file.to_json());
      CHECK(again.picture.mean == file.picture.mean);
      CHECK(again.model->parameters().back().first == file.model->parameters().back().first);
      CHECK(summarize(*again.model, again.input_shape.value_or(Shape{})).rows[0].output ==
            Shape{1, name == "lenet" ? 10 : 1000});
    }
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

  TEST_CASE("a null argument leaves its layer out of a list") {
    const ModelFile file = ModelFile::from_json(R"({"type": "Unit", "then": null, "blocks":
        {"Unit": {"type": "Sequential", "layers": [{"type": "ReLU"}, "$then"]}}})");
    CHECK(file.model->children().size() == 1);
    expect_mentions(refusal(R"({"type": "Sequential", "layers": [null]})"), {"not a layer"});
  }
}
