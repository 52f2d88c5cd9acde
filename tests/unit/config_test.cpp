#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

struct OwnConfig {
  std::optional<int64_t> limit = 5;
  int64_t size = 3;
  int64_t step = 3;
  std::string name{};

  static std::string type() { return "Own"; }
  Fields fields() {
    return {{.key = "limit", .member = &limit, .about = ""},
            {.key = "size", .member = &size, .about = ""},
            {.key = "step",
             .member = &step,
             .about = "",
             .presence = Field::when_set,
             .follows = "size"},
            {.key = "name", .member = &name, .about = ""}};
  }
  static Tensor apply(const Tensor& x) { return x; }
  TARN_CONFIG(OwnConfig, PlainLayer<OwnConfig>)
};

}  // namespace

TEST_SUITE("configs") {
  TEST_CASE("modules display as Burn's do") {
    CHECK(to_string(AvgPool2dConfig{.kernel_size = {3, 3}}.init()) ==
          "AvgPool2d {kernel_size: [3, 3], stride: [3, 3], padding: Valid, count_include_pad: "
          "true, ceil_mode: false}");
    CHECK(to_string(MaxPool2dConfig{.kernel_size = 3, .strides = 2, .padding = 1}.init()) ==
          "MaxPool2d {kernel_size: [3, 3], stride: [2, 2], padding: Explicit(1, 1, 1, 1), "
          "dilation: [1, 1], ceil_mode: false}");
    CHECK(to_string(MaxPool1dConfig{.kernel_size = 3, .padding = Padding::same()}.init()) ==
          "MaxPool1d {kernel_size: 3, stride: 3, padding: Same, dilation: 1, ceil_mode: false}");
    CHECK(to_string(AdaptiveAvgPool2dConfig{.output_size = 1}.init()) ==
          "AdaptiveAvgPool2d {output_size: [1, 1]}");
    CHECK(to_string(AdaptiveMaxPool2dConfig{.output_size = {keep_length, 7}, .return_indices = true}
                        .init()) ==
          "AdaptiveMaxPool2d {output_size: [null, 7], return_indices: true}");
    CHECK(to_string(GlobalMaxPool3dConfig{}.init()) == "GlobalMaxPool3d");
    CHECK(
        to_string(AvgPool1dConfig{.kernel_size = 2, .dilation = 2, .divisor_override = 5}.init()) ==
        "AvgPool1d {kernel_size: 2, stride: 2, padding: Valid, count_include_pad: true, ceil_mode: "
        "false, dilation: 2, divisor_override: 5}");
  }

  TEST_CASE("a container displays a line for each child, then its parameters") {
    Sequential inner;
    inner.add(LinearConfig{.in_features = 3, .out_features = 2}.init());
    Sequential net;
    net.add("relu", ReLUConfig{}.init());
    net.add("head", inner);
    CHECK(to_string(net) == R"(Sequential {
  relu: ReLU
  head: Sequential {
    0: Linear {in_features: 3, out_features: 2, bias: true, params: 8}
    params: 8
  }
  params: 8
})");
  }

  TEST_CASE("strides default to the kernel size, and one number serves all axes") {
    CHECK(MaxPool2dConfig{.kernel_size = {2, 5}}.strides == Extents<2>{2, 5});
    CHECK(AvgPool3dConfig{.kernel_size = {3}}.strides == Extents<3>{3, 3, 3});
    CHECK(MaxPool2dConfig::from_json(R"({"kernel_size": [2, 5]})").strides == Extents<2>{2, 5});
  }

  TEST_CASE("every way of writing a config loads to the same one") {
    const AvgPool2dConfig expected{.kernel_size = 3,
                                   .strides = 2,
                                   .padding = Padding::explicitly({1, 2, 1, 2}),
                                   .ceil_mode = true};
    for (
        const char* text :
        {R"({"kernel_size": [3, 3], "strides": [2, 2], "padding": {"Explicit": [1, 2, 1, 2]}, "count_include_pad": true, "ceil_mode": true})",
         R"({"kernel_size": 3, "stride": 2, "padding": [1, 2], "ceil_mode": 1})",
         R"({"kernel_size": [3.0, 3], "strides": 2.0, "stride": [2, 2], "padding": {"explicit": [1, 2]}, "ceil_mode": true})",
         R"({"$schema": "x", "type": "AVGPOOL2D", "kernel_size": 3, "strides": 2, "padding": [1, 2], "ceil_mode": true,
                 "count_include_pad": null, "dilation": null, "divisor_override": null})",
         ("\xef\xbb\xbf// pooling\r\n{\"kernel_size\": 3, /* half */ \"strides\": 2,\r\"padding\": "
          "[1, 2], \"ceil_mode\": true}\r\n")}) {
      CHECK_MESSAGE(AvgPool2dConfig::from_json(text) == expected, text);
    }
    const auto padding = [](const std::string& text) {
      return MaxPool2dConfig::from_json(R"({"kernel_size": 3, "padding": )" + text + "}");
    };
    CHECK(padding("1") == padding(R"({"Explicit": [1, 1, 1, 1]})"));
    CHECK(padding("1") == padding(R"({"Explicit": 1})"));
    CHECK(padding(R"("sameLOWER")").padding.mode() == Padding::Mode::same_lower);
    CHECK(padding("1") != padding("2"));
  }

  TEST_CASE("the saved form is Burn's") {
    CHECK(MaxPool1dConfig{.kernel_size = 3, .padding = 1}.to_json() ==
          "{\n  \"kernel_size\": 3,\n  \"stride\": 3,\n  \"padding\": {\"Explicit\": [1, 1]},\n  "
          "\"dilation\": 1,\n  \"ceil_mode\": false\n}");
    expect_mentions(AvgPool3dConfig{.kernel_size = 3, .padding = 1}.to_json(),
                    {R"("strides": [3, 3, 3])", R"({"Explicit": [1, 1, 1]})"});
    CHECK(AvgPool2dConfig{.kernel_size = 3}.to_json().find("dilation") == std::string::npos);
  }

  TEST_CASE("save then load is the identity") {
    const TemporaryFolder folder;
    const auto round_trip = [&]<class Config>(const Config& config) {
      config.save(folder / "config.json");
      CHECK(to_string(Config::load(folder / "config.json").init()) == to_string(config.init()));
    };
    round_trip(
        AvgPool2dConfig{{2, 3}, {1, 4}, Padding::explicitly({1, 2, 3, 4}), false, true, {2, 1}, 7});
    round_trip(MaxPool3dConfig{.kernel_size = {1, 2, 3},
                               .padding = Padding::explicitly({0, 1, 2, 3, 4, 5}),
                               .dilation = 2});
    round_trip(
        LpPool1dConfig{.kernel_size = 4, .p = 1.0 + 1.0 / 3, .padding = Padding::same_lower()});
    round_trip(AdaptiveMaxPool2dConfig{.output_size = {5, 7}});
    round_trip(AdaptiveMinPool2dConfig{.output_size = {keep_length, 7}, .return_indices = true});
    round_trip(AdaptiveAvgPool1dConfig{.output_size = keep_length});
    round_trip(MaxUnpool2dConfig{.kernel_size = 2, .padding = 1, .output_size = {5, 7}});
    round_trip(FractionalMaxPool3dConfig{.kernel_size = 2, .output_ratio = {0.7}});
    round_trip(GeMPool2dConfig{.p = 2.5, .output_size = {3, keep_length}});
    round_trip(GlobalAvgPool1dConfig{});
    round_trip(Conv2dConfig{
        .in_channels = 4, .out_channels = 6, .kernel_size = 3, .groups = 2, .bias = false});
  }

  TEST_CASE("a user's config comes back whatever its defaults, and cannot take a file's own keys") {
    const OwnConfig loaded =
        OwnConfig::from_json(OwnConfig{.limit = std::nullopt, .size = 7}.to_json());
    CHECK(!loaded.limit);
    CHECK(loaded.step == 3);
    CHECK(OwnConfig::from_json(R"({"size": 7})").step == 7);
    expect_mentions(message_of(register_layer<OwnConfig>), {"Own", R"("name")", "rename"});
  }

  TEST_CASE("a bad config gets the file, the place and the cause") {
    const TemporaryFolder folder;
    const auto refusal = [&](std::string_view text) {
      return message_of([&] { MaxPool2dConfig::load(folder.write("pool.json", text)); });
    };
    expect_mentions(
        refusal(R"({"kernel_size": 2, "cell_mode": true})"),
        {"pool.json: MaxPool2d", R"(unknown key "cell_mode"; did you mean "ceil_mode"?)"});
    expect_mentions(refusal(R"({"kernel_size": 2, "kernel_size": 3})"),
                    {"/kernel_size", "repeated"});
    expect_mentions(refusal(R"({"kernel_size": 2, "padding": [1, 2, 3, 4]})"),
                    {R"({"Explicit": [top, left, bottom, right]})"});
    expect_mentions(refusal(R"({"pool_size": 2})"),
                    {"Keras", "kernel_size", "count_include_pad: false"});
    expect_mentions(refusal(R"({"kernel_size": [2, 2, 2]})"), {"kernel_size", "3 values"});
    expect_mentions(refusal(R"({"kernel_size": "2"})"), {"kernel_size", "not a whole number"});
    expect_mentions(refusal(R"({"kernel_size": 1e30})"), {"too large"});
    expect_mentions(refusal(R"({"kernel_size": 2, "ceil_mode": 2})"),
                    {"ceil_mode", "true or false"});
    expect_mentions(refusal(R"({"kernel_size": 2, "strides": 0})"), {"strides", "at least 1"});
    expect_mentions(refusal(R"({"strides": 2})"), {R"("kernel_size" is missing)"});
    expect_mentions(refusal(R"({"type": "AvgPool2d", "kernel_size": 2})"),
                    {"AvgPool2d", "was asked for"});
    expect_mentions(refusal("{“kernel_size”: 2}"), {"straight double quotes"});
    expect_mentions(refusal(R"({"kernel_size": 2, "ceil_mode": True})"), {"JSON has true"});
    expect_mentions(refusal("{\n\"kernel_size\": 2,\n}"), {"line 3", "trailing comma"});
    expect_mentions(refusal(std::string("\xff\xfe{\0}\0", 6)), {"UTF-16"});
    expect_mentions(message_of([&] { MaxPool2dConfig::load(folder / "absent.json"); }),
                    {"absent.json", "No such file"});
    expect_mentions(message_of([] { LpPool2dConfig{.kernel_size = 2, .p = 0.5}.init(); }),
                    {"LpPool2d: p", "at least 1"});
    expect_mentions(message_of([] { MaxPool2dConfig{}.init(); }), {"kernel_size", "at least 1"});
  }
}
