#include <fmt/format.h>

#include <tarn/tarn.hpp>

#include "support/shell.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace std::string_literals;

TEST_SUITE("cli") {
  TEST_CASE_FIXTURE(Shell, "help, backends and summaries") {
    expect_mentions(tarn("--help"), {"summary", "run", "backends", "schema"});
    expect_mentions(tarn("run --help"), {"--grad-input"});
    expect_mentions(tarn("backends"), {"cpu", "reference  available", "cuda"});
    CHECK(tarn("summary pool.json --format tree") ==
          to_string(nn::MaxPool2dConfig{.kernel_size = 2}.init()) + "\n");
    expect_mentions(tarn("summary configs/resnet18.json --format tree --depth 1"),
                    {"  layer1: Sequential {params: 147968}\n"});
    expect_mentions(tarn("summary pool.json --input-shape 1,3,8,8 --format json"),
                    {R"("output_shape": [1, 3, 4, 4])"});
    expect_mentions(tarn("summary configs/lenet.json --backend reference --format markdown"),
                    {"| conv1 | Conv2d |", "reference:conv", "61,706"});
    expect_mentions(tarn("summary configs/lenet.json --input-shape '[1, 1, 28, 28]'", 2),
                    {"[1, 256]", "FAILS", "fc1 (Linear)"});
    expect_mentions(tarn("summary pool.json", 2), {"--input-shape"});
    expect_mentions(tarn("summary pool.json --input-shape 1,,3", 2), {"not a shape"});
  }

  TEST_CASE_FIXTURE(Shell, "the command loads no library from the current folder") {
    write("libm.so.6", "not a library");
    expect_mentions(tarn("backends"), {"reference"});
  }

  TEST_CASE_FIXTURE(Shell, "the shipped schema and layer reference are current") {
    CHECK_MESSAGE(tarn("schema") == contents("configs/schema.json"),
                  "run: tarn schema > configs/schema.json");
    CHECK_MESSAGE(contents("docs/layers.md").ends_with(tarn("schema --markdown")),
                  "end docs/layers.md with: tarn schema --markdown");
  }

  TEST_CASE_FIXTURE(Shell, "run writes values, indices and gradients in the input's type") {
    save_npy(*this / "dy.npy", expected.values);
    tarn(
        "run pool.json --input x.npy --output y.npy --indices i.npy --grad-output dy.npy "
        "--grad-input dx.npy --memory-format channels_last");
    CHECK(distance(load("y.npy"), expected.values) == 0);
    CHECK(distance(load("i.npy"), expected.indices) == 0);
    CHECK(distance(nn::max_pool2d(load("dx.npy"), {.kernel_size = 2}),
                   nn::activate(expected.values, {Activation::relu})) == 0);

    tarn("run pool.json --input x.npy --output y.npy --dtype bf16");
    CHECK(load("y.npy").dtype() == DType::f64);
    CHECK(distance(load("y.npy"), expected.values.to(DType::bf16)) == 0);
  }

  TEST_CASE_FIXTURE(Shell, "a result is written in the wider of the file's type and --dtype") {
    write("sum.json", R"({"type": "AvgPool1d", "kernel_size": 20, "divisor_override": 1})");
    save_npy(*this / "x.npy", Tensor::full({{20}, DType::f16}, 40'000));
    for (const auto& [option, dtype] : {std::pair("f32", DType::f32), {"f64", DType::f64}}) {
      tarn("run sum.json --input x.npy --output y.npy --dtype "s + option);
      CHECK(load("y.npy").dtype() == dtype);
      CHECK(load("y.npy").to_vector()[0] == 800'000);
    }
    tarn("run sum.json --input x.npy --output y.npy --dtype bf16");
    CHECK(load("y.npy").to_vector()[0] == doctest::Approx(800'000).epsilon(0.01));
  }

  TEST_CASE_FIXTURE(Shell, "run computes in bytes only on request, and never changes a value") {
    write("mean.json", R"({"type": "AvgPool1d", "kernel_size": 2})");
    const std::string run = "run mean.json --input x.npy --output y.npy";
    for (const DType stored : {DType::u8, DType::i64}) {
      save_npy(*this / "x.npy", Tensor::from({4}, {1, 2, 254, 255}).to(stored));
      tarn(run);
      CHECK(load("y.npy").to_vector() == std::vector<float>{1.5, 254.5});
      tarn(run + " --dtype u8");
      CHECK(load("y.npy").dtype() == DType::u8);
      CHECK(load("y.npy").to_vector() == std::vector<float>{2, 254});
      expect_mentions(tarn(run + " --dtype i8", 2), {"x.npy", "254", "-128 to 127"});
    }
    expect_mentions(tarn(run + " --dtype u8 --grad-output y.npy --grad-input dx.npy", 2),
                    {"floating-point"});
    save_npy(*this / "x.npy", Tensor::from({2}, {1, 2.5}));
    expect_mentions(tarn(run + " --dtype u8", 2), {"2.5", "whole numbers"});

    const Tensor pixels = Tensor::from<std::uint8_t>({1, 1, 2, 2}, {3, 77, 201, 5});
    save_picture(*this / "x.png", pixels);
    tarn("run pool.json --input x.png --output y.png --dtype u8");
    tarn("run pool.json --input x.png --output same.png");
    CHECK(contents(*this / "y.png") == contents(*this / "same.png"));
  }

  TEST_CASE_FIXTURE(Shell, "unpooling takes the indices that pooling wrote") {
    write("both.json", R"({"type": "MaxPool2d", "kernel_size": 2, "return_indices": true})");
    write("unpool.json", R"({"type": "MaxUnpool2d", "kernel_size": 2})");
    tarn("run both.json --input x.npy --output indices=i.npy --output values=y.npy");
    tarn(
        "run unpool.json --input y.npy --input i.npy --output z.npy --grad-output x.npy "
        "--grad-input dy.npy");
    CHECK(distance(load("z.npy"),
                   nn::max_unpool2d(expected.values, expected.indices, {.kernel_size = 2})) == 0);
    CHECK(distance(load("dy.npy"), expected.values) == 0);
    expect_mentions(tarn("summary unpool.json --input-shape 1,3,2,5 --input-shape 1,3,2,5"),
                    {"[1, 3, 4, 10]"});
    save_npy(*this / "i.npy", expected.indices + 24);
    expect_mentions(tarn("run unpool.json --input y.npy --input i.npy --output z.npy", 2),
                    {"out of range"});
  }

  TEST_CASE_FIXTURE(Shell, "--indices serves any one layer that has winners") {
    const std::string run =
        "run layer.json --input x.npy --output y.npy --indices i.npy --training";
    for (const char* layer :
         {R"({"type": "GlobalMinPool2d"})",
          R"({"type": "FractionalMaxPool2d", "kernel_size": 2, "output_size": [2, 4]})"}) {
      write("layer.json", layer);
      tarn(run);
      CHECK(distance(gather(x.reshape({2, 3, -1}), 2, load("i.npy").reshape({2, 3, -1})),
                     load("y.npy").reshape({2, 3, -1})) == 0);
    }
    write("layer.json", R"({"type": "GlobalAvgPool2d"})");
    expect_mentions(tarn(run, 2), {"max or min"});
  }

  TEST_CASE_FIXTURE(Shell, "a file in the wrong place is named for what it is") {
    write("zipped", "PK\3\4" + std::string(26, '\0') + "archive/data.pkl");
    write("old.pth", "anything");
    write("graph", "\x08\x0a\x12\x07pytorch");
    for (const auto& [file, name] :
         {std::pair("zipped"s, "PyTorch"), {"old.pth", "PyTorch"}, {"graph", "ONNX"}}) {
      expect_mentions(tarn("summary " + file, 2), {name});
      expect_mentions(tarn("run pool.json --output y.npy --input " + file, 2), {name});
      expect_mentions(tarn("run pool.json --input x.npy --output y.npy --weights " + file, 2),
                      {name});
    }
  }

  TEST_CASE_FIXTURE(Shell, "--axes nhwc gives the order of every file, with or without a batch") {
    save_npy(*this / "x.npy", x.permute({0, 2, 3, 1}));
    tarn("run pool.json --input x.npy --output y.npy --indices i.npy --axes nhwc");
    CHECK(distance(load("y.npy"), expected.values.permute({0, 2, 3, 1})) == 0);
    CHECK(distance(load("i.npy"), expected.indices.permute({0, 2, 3, 1})) == 0);
    save_npy(*this / "x.npy", x.slice(0, 0, 1).reshape({3, 4, 6}).permute({1, 2, 0}));
    tarn("run pool.json --input x.npy --output y.npy --axes nhwc");
    CHECK(load("y.npy").shape() == Shape{2, 3, 3});
    write(
        "head.json",
        R"({"type": "Sequential", "layers": [{"type": "GlobalAvgPool1d"}, {"type": "Flatten"}]})");
    tarn("run head.json --input x.npy --output y.npy --axes nhwc");
    CHECK(load("y.npy").shape() == Shape{4, 3});

    write("maxout.json", R"({"type": "Sequential", "layers": [
        {"type": "Conv2d", "in_channels": 4, "out_channels": 4, "kernel_size": 1},
        {"type": "MaxPool3d", "kernel_size": [2, 1, 1]}]})");
    save_npy(*this / "x.npy", Tensor::random({4, 6, 6, 4}));
    tarn("run maxout.json --input x.npy --output y.npy --axes nhwc --random-weights 0");
    CHECK(load("y.npy").shape() == Shape{4, 6, 6, 2});
  }

  TEST_CASE_FIXTURE(Shell, "pictures go in and out, and networks need weights") {
    save_picture(*this / "in.png", Tensor::random({3, 10, 12}));
    tarn("run pool.json --input in.png --output out.png");
    CHECK(distance(load_picture(*this / "out.png"),
                   nn::max_pool2d(load_picture(*this / "in.png"), {.kernel_size = 2})) == 0);
    expect_mentions(tarn("run configs/lenet.json --input in.png --output y.npy", 2), {"--weights"});
    expect_mentions(
        tarn("run configs/lenet.json --input in.png --output y.npy --random-weights 1 --profile"),
        {"Microseconds"});
    CHECK(load("y.npy").shape() == Shape{1, 10});
  }

  TEST_CASE_FIXTURE(Shell,
                    "an array becomes a picture of its own size, unless its range is unknown") {
    write("relu.json", R"({"type": "ReLU"})");
    save_npy(*this / "x.npy", Tensor::random({4, 40, 3}));
    tarn("run relu.json --input x.npy --output out.png --axes nhwc");
    CHECK(load_picture(*this / "out.png").shape() == Shape{1, 3, 4, 40});
    save_npy(*this / "x.npy", Tensor::full({{4, 4}, DType::u8}, 200));
    expect_mentions(tarn("run pool.json --input x.npy --output out.png", 2), {"divide it by 255"});
  }

  TEST_CASE_FIXTURE(
      Shell,
      "several inputs and outputs go by order or by name, and integers stay where they are used") {
    write(
        "two.json",
        R"({"type": "Graph", "inputs": ["words", "gain"], "outputs": ["scaled", "best"], "layers": [
      {"name": "table", "type": "Embedding", "from": "words", "num_embeddings": 3, "embedding_dim": 2},
      {"name": "scaled", "type": "Mul", "from": ["table", "gain"]}, {"name": "best", "type": "Argmax", "dim": 1}]})");
    save_safetensors(*this / "w.safetensors",
                     {{"table.weight", Tensor::from({3, 2}, {1, 2, 3, 4, 6, 5})}});
    save_npy(*this / "words.npy", Tensor::from<int>({2}, {2, 0}));
    save_npy(*this / "gain.npy", Tensor::from<std::uint8_t>({1}, {100}));
    save_npy(*this / "dy.npy", Tensor::from({2, 2}, {1, 2, 3, 4}));
    const std::string run =
        "run two.json --weights w.safetensors --input gain=gain.npy --input words.npy ";
    tarn(run +
         "--output y.npy --output best.npy --training --grad-output dy.npy --grad-input "
         "gain=dx.npy --grad-weights dw.safetensors");
    CHECK(load("y.npy").to_vector() == std::vector<float>{600, 500, 100, 200});
    CHECK(load("best.npy").dtype() == DType::i64);
    CHECK(load("dx.npy").to_vector() == std::vector<float>{27});
    CHECK(load_safetensors(*this / "dw.safetensors").at("table.weight").to_vector() ==
          std::vector<float>{300, 400, 0, 0, 100, 200});
    tarn(run + "--output best=only.npy");
    CHECK(load("only.npy").to_vector() == std::vector<float>{0, 1});
    expect_mentions(tarn(run + "--output y.npy", 2), {"outputs number 2"});
    expect_mentions(tarn(run + "--output bets=y.npy", 2), {"scaled, best"});
    expect_mentions(tarn("summary two.json --input-shape 5 --input-shape 1"), {"[5, 2]"});
  }

  TEST_CASE_FIXTURE(Shell, "an output replaces neither the weights nor what it is appended to") {
    const std::filesystem::path weights = *this / "weights";
    save_safetensors(weights, {});
    expect_mentions(tarn("run pool.json --input x.npy --weights weights --output weights", 2),
                    {"its weights"});
    CHECK(load_safetensors(weights).empty());
    write("notes", "precious");
    tarn("run pool.json --input x.npy --output /dev/fd/3 3>>notes");
    CHECK(contents(*this / "notes").starts_with("precious\x93NUMPY"));
    expect_mentions(tarn("run pool.json --input x.npy --output /dev/stdout --profile"),
                    {"\x93NUMPY", "MaxPool2d"});
    std::filesystem::create_symlink("new.npy", *this / "link.npy");
    expect_mentions(tarn("run pool.json --input x.npy --output link.npy --indices new.npy", 2),
                    {"two outputs"});
  }

  TEST_CASE_FIXTURE(Shell,
                    "a failure has its exit status, and leaves earlier outputs as they were") {
    write("y.npy", "precious");
    write("bad.json", R"({"type": "MaxPool2d", "kernel_size": 2, "cell_mode": true})");
    write("lp.json", R"({"kernel_size": 2})");
    const std::string files = " --input x.npy --output y.npy";
    expect_mentions(tarn("run bad.json" + files, 2), {"bad.json: MaxPool2d", "ceil_mode"});
    expect_mentions(tarn("run lp.json --type LpPool2d --backend onednn" + files, 3), {"onednn"});
    expect_mentions(tarn("run pool.json --backend cuda:99" + files, 3),
                    {"cuda is not available: "});
    expect_mentions(tarn("run pool.json --grad-output x.npy --grad-input dx.npy" + files, 2),
                    {"gradient has shape"});
    expect_mentions(tarn("run pool.json --indices ./y.npy" + files, 2), {"two outputs"});
    expect_mentions(tarn("run pool.json --indices absent/i.npy" + files, 2), {"absent/i.npy"});
    expect_mentions(tarn("run pool.json --input pool.json --output y.npy", 2), {"not a .npy file"});
    expect_mentions(tarn("run pool.json --indices ''" + files, 2), {"empty"});
    tarn("run pool.json --dtype f8" + files, 2);
    CHECK(contents(*this / "y.npy") == "precious");
    CHECK(file_count() == 7);
  }
}
