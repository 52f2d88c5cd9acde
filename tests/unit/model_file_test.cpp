#include <fmt/format.h>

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

  TEST_CASE("only a slip of the finger gets a suggestion, never another layer") {
    for (const std::string type :
         {"Rleu", "Sequentail", "nn.Linear", "max_pool2d", "Conv2dConfig", "BatchNrm2d"})
      expect_mentions(refusal(R"({"type": ")" + type + "\"}"), {"did you mean"});
    for (const std::string type : {"SELU", "RReLU", "CELU", "GLU", "Conv4d", "LazyLinear",
                                   "Bilinear", "Softmin", "Softmax2d", "Unflatten", "LogSigmoid",
                                   "AlphaDropout", "SyncBatchNorm", "MedPool2d", "MaxPool"})
      expect_mentions(refusal(R"({"type": ")" + type + "\"}"), {"use one of"});
  }

  TEST_CASE("a block at the top may have a parameter named checkpoint") {
    const ModelFile file = ModelFile::from_json(R"({"type": "Pool", "checkpoint": 2,
        "blocks": {"Pool": {"type": "MaxPool1d", "kernel_size": "$checkpoint"}}})");
    expect_mentions(to_string(*file.model), {"kernel_size: 2"});
    expect_mentions(refusal(R"({"type": "ReLU", "checkpoint": {"rename": [["a", "*"]]}})"),
                    {"/checkpoint: rename", "more stars"});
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
    for (const auto& [name, count] :
         std::map<std::string, int64_t>{{"lenet", 61'706},
                                        {"alexnet", 61'100'840},
                                        {"vgg16", 138'357'544},
                                        {"googlenet", 6'624'904},
                                        {"mobilenet_v2", 3'504'872},
                                        {"microsoft_resnet50", 25'557'032},
                                        {"resnet18", 11'689'512},
                                        {"resnet50", 25'557'032}}) {
      const ModelFile file = ModelFile::load("configs/" + name + ".json");
      CHECK(file.model->parameter_count() == count);
      file.save(folder / "saved.json");
      const ModelFile again = ModelFile::load(folder / "saved.json");
      CHECK(again.to_json() == file.to_json());
      CHECK(!again.checkpoint.name.empty());
      CHECK(again.checkpoint.rename.size() == file.checkpoint.rename.size());
      CHECK(again.picture.mean == file.picture.mean);
      CHECK(again.model->parameters().back().first == file.model->parameters().back().first);
      CHECK(summarize(*again.model, again.input_shape.value_or(Shape{})).rows[0].output ==
            Shape{1, name == "lenet" ? 10 : 1000});
    }
  }

  TEST_CASE("the shipped models prepare pictures as their checkpoints expect") {
    const PictureSettings timm = ModelFile::load("configs/resnet50.json").picture;
    CHECK(timm.resize == Shape{235});
    CHECK(timm.interpolation == PictureSettings::Interpolation::bicubic);
    CHECK(ModelFile::load("configs/googlenet.json").picture.std == std::vector{0.5});
  }

  TEST_CASE("a null argument leaves its layer out of a list") {
    const ModelFile file = ModelFile::from_json(R"({"type": "Unit", "then": null, "blocks":
        {"Unit": {"type": "Sequential", "layers": [{"type": "ReLU"}, "$then"]}}})");
    CHECK(file.model->children().size() == 1);
    expect_mentions(refusal(R"({"type": "Sequential", "layers": [null]})"), {"not a layer"});
  }
}
