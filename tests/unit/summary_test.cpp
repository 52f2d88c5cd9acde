#include <algorithm>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

const Summary::Row& row_at(const Summary& summary, const std::string& path) {
  const auto found = std::ranges::find(summary.rows, path, &Summary::Row::path);
  REQUIRE(found != summary.rows.end());
  return *found;
}

Sequential two_pools(const std::string& first, const std::string& second) {
  Sequential net;
  net.add(first, MaxPool2dConfig{.kernel_size = 3, .strides = 2}.init());
  net.add(second, AvgPool2dConfig{.kernel_size = 4}.init());
  return net;
}

}  // namespace

TEST_SUITE("summary") {
  TEST_CASE("the table lines up, whatever the width of a name's letters") {
    const std::string table = summarize(two_pools("池化", "e\u0301"), {1, 8, 33, 33}).to_string({});
    CHECK(table.substr(0, table.find("\n\n") + 1) ==
          "Layer    Type        Output shape    Pooling work  Output bytes  Receptive field  "
          "Settings\n"
          "-------  ----------  --------------  ------------  ------------  ---------------  "
          "-----------------------------------\n"
          "(model)  Sequential  [1, 8, 4, 4]          20,480           512              9x9\n"
          "├ 池化   MaxPool2d   [1, 8, 16, 16]        18,432         8,192              3x3  "
          "kernel_size: [3, 3], stride: [2, 2]\n"
          "└ e\u0301      AvgPool2d   [1, 8, 4, 4]           2,048           512              9x9  "
          "kernel_size: [4, 4], stride: [4, 4]\n");
  }

  TEST_CASE("ResNet-18's figures come from shapes alone") {
    const ModelFile file = ModelFile::load("configs/resnet18.json");
    const int64_t held = Device().memory_use().held;
    const Summary summary = summarize(*file.model, {1, 3, 224, 224});
    CHECK(Device().memory_use().held == held);
    CHECK(summary.rows[0].multiply_adds == 1'814'073'344);
    CHECK(row_at(summary, "layer2.0.downsample.0").parameters == 8192);
    CHECK(row_at(summary, "layer4").receptive_field == Shape{435, 435});
    CHECK(row_at(summary, "fc").receptive_field.empty());
    const std::string shallow = summary.to_string({.depth = 1});
    expect_mentions(shallow, {"Parameters: 11,689,512", "├ layer1"});
    CHECK(shallow.find("BasicBlock") == std::string::npos);
    CHECK(shallow.find('\x1b') == std::string::npos);
    CHECK(summary.to_string({.colour = true}).find('\x1b') != std::string::npos);
    CHECK(summarize(*file.model, {100'000, 3, 224, 224}).rows[0].output == Shape{100'000, 1000});
  }

  TEST_CASE("if shapes stop fitting, the good rows stay and the bad one is marked") {
    const Summary summary = summarize(two_pools("fits", "big"), {1, 1, 7, 7});
    CHECK(row_at(summary, "fits").output == Shape{1, 1, 3, 3});
    CHECK(row_at(summary, "big").failed);
    expect_mentions(summary.to_string({}),
                    {"[1, 1, 3, 3]", "FAILS", "big (AvgPool2d)", "does not fit"});
    expect_mentions(summary.to_string({.format = Summary::Format::json}),
                    {R"("failed": true)", R"("error")"});
  }

  TEST_CASE("more parameters than can be counted are an error") {
    Sequential net;
    for (int i = 0; i < 5; ++i)
      net.add(LinearConfig{.in_features = 1'500'000'000, .out_features = 1'500'000'000}.init());
    CHECK_THROWS_AS(summarize(net, {1, 1'500'000'000}), InvalidArgument);
  }

  TEST_CASE("a name stays text in every format") {
    const Sequential net = two_pools("a\x1b[31m\n\u009b\u202e", "b|<i>*\"[x](y)");
    const Summary summary = summarize(net, {1, 1, 9, 9});
    expect_mentions(summary.to_string({}), {R"(a\u001b[31m\u000a\u009b\u202e)"});
    expect_mentions(to_string(net), {R"(a\u001b[31m\u000a)"});
    expect_mentions(summary.to_string({.format = Summary::Format::markdown}),
                    {R"(| b\|&lt;i&gt;\*"\[x\](y) |)"});
    expect_mentions(summary.to_string({.format = Summary::Format::json}),
                    {R"("a\u001b[31m\u000a\u009b\u202e")", R"-("b|<i>*\"[x](y)")-"});
  }
}
