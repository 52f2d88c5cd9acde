#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

/// Two layers, "a" and "b", with one weight each.
Sequential pair_of_layers() {
  Sequential net;
  for (const char* name : {"a", "b"})
    net.add(name, LinearConfig{.in_features = 1, .out_features = 1, .bias = false}.init());
  return net;
}

Tensor weight_of(float value) { return Tensor::from({1, 1}, {value}); }

/// The weights of "a" and "b" that the file gives.
std::vector<float> loaded(const std::filesystem::path& path,
                          const std::vector<Rename>& renames = {}) {
  Sequential net = pair_of_layers();
  load_weights(net, path, renames);
  return {weights(net).at("a.weight").to_vector()[0], weights(net).at("b.weight").to_vector()[0]};
}

}  // namespace

TEST_SUITE("weights") {
  TEST_CASE("a sharded checkpoint loads by its index") {
    const TemporaryFolder folder;
    save_safetensors(folder / "1.safetensors", {{"a.weight", weight_of(2)}});
    save_safetensors(folder / "2.safetensors", {{"b.weight", weight_of(3)}});
    const auto index = [&](const std::string& second) {
      return folder.write(
          "model.safetensors.index.json",
          R"({"metadata": {"total_size": 8}, "weight_map": {"a.weight": "1.safetensors", "b.weight": ")" +
              second + "\"}}");
    };
    CHECK(loaded(index("2.safetensors")) == std::vector<float>{2, 3});
    expect_mentions(message_of([&] { loaded(index("3.safetensors")); }),
                    {"3.safetensors", "cannot open"});
    expect_mentions(message_of([&] { loaded(index("1.safetensors")); }),
                    {R"("b.weight" is not in)"});
    expect_mentions(message_of([&] { loaded(index("../2.safetensors")); }),
                    {"not in the index's folder"});
    expect_mentions(message_of([&] { loaded("configs/lenet.json"); }), {"weight_map"});
  }

  TEST_CASE("a shared tensor loads under each name, and masks and counters are passed over") {
    // safetensors.torch.save_model wrote it, with "b.weight" tied to "a.weight".
    CHECK(loaded("tests/data/tied.safetensors") == std::vector<float>{5, 5});
    Sequential only_b;
    only_b.add("b", pair_of_layers().children()[1]);
    load_weights(only_b, "tests/data/tied.safetensors");
    CHECK(weights(only_b).at("b.weight").to_vector()[0] == 5);
  }

  TEST_CASE("paths lose a wrapper's names, and are renamed by pattern") {
    const TemporaryFolder folder;
    const auto with_paths = [&](const char* first, const char* second,
                                const std::vector<Rename>& renames = {}) {
      save_safetensors(folder / "w", {{first, weight_of(2)}, {second, weight_of(3)}});
      return loaded(folder / "w", renames);
    };
    const std::vector<float> in_order{2, 3};
    CHECK(with_paths("a._orig_mod.weight", "b.weight") == in_order);
    CHECK(with_paths("model.net.a.weight", "model.net.b.weight") == in_order);
    const std::vector<Rename> renames{{"stage_*.conv", "*"}, {"kernel", "weight"}};
    CHECK(with_paths("net.stage_a.conv.kernel", "net.stage_b.conv.kernel", renames) == in_order);
    CHECK(with_paths("a.weight", "b.weight", {{"a", "c"}}) == in_order);
    CHECK(with_paths("b.weight", "a.weight", {{"a", "c"}, {"b", "a"}, {"c", "b"}}) == in_order);
    expect_mentions(
        message_of([&] { with_paths("x.weight", "y.weight", {{"*.weight", "a.weight"}}); }),
        {"and another tensor"});
  }

  TEST_CASE("a report fits on a screen, and says when only the names differ") {
    AnyModule model = ModelFile::load("configs/resnet18.json").model;
    NamedTensors tensors;
    for (const auto& [path, parameter] : model->parameters())
      tensors[path + "_"] = parameter->value;
    const std::string report = message_of([&] { set_weights(*model, tensors); });
    CHECK(std::ranges::count(report, '\n') < 20);
    expect_mentions(report, {"102 missing", "and 98 more", "only the names differ"});
    tensors.erase(tensors.begin());
    CHECK(message_of([&] { set_weights(*model, tensors); }).find("only the names") ==
          std::string::npos);
  }

  TEST_CASE("paths are PyTorch's") {
    AnyModule model = ModelFile::load("configs/resnet18.json").model;
    randomize_weights(*model, 0);
    const NamedTensors tensors = weights(*model);
    CHECK(tensors.size() == 102);
    CHECK(tensors.at("layer1.0.conv1.weight").shape() == Shape{64, 64, 3, 3});
    CHECK(tensors.at("layer2.0.downsample.1.running_var").shape() == Shape{128});
  }

  TEST_CASE("a model without weights does not run, and saved ones come back") {
    const TemporaryFolder folder;
    AnyModule model = ModelFile::load("configs/lenet.json").model;
    AnyModule copy = model;
    const Tensor x = Tensor::random({1, 1, 32, 32});
    randomize_weights(*model, 3);
    expect_mentions(message_of([&] { copy->forward(x); }), {"conv1 (Conv2d)", "no weights"});
    expect_mentions(message_of([&] { compile(*copy, Device(), x.type()); }), {"no weights"});

    save_weights(*model, folder / "lenet.safetensors");
    load_weights(*copy, folder / "lenet.safetensors");
    CHECK(distance(copy->forward(x), model->forward(x)) == 0);
    randomize_weights(*copy, 4);
    CHECK(distance(copy->forward(x), model->forward(x)) > 0);
  }

  TEST_CASE("files from a wrapped model load, and a Git LFS pointer is named") {
    const TemporaryFolder folder;
    auto layer = LinearConfig{.in_features = 2, .out_features = 1, .bias = false}.init();
    const Tensor weight = Tensor::random({1, 2});
    save_safetensors(folder / "wrapped", {{"_orig_mod.module.weight", weight}});
    load_weights(layer, folder / "wrapped");
    CHECK(distance(layer.parameter("weight"), weight) == 0);
    const auto pointer = folder.write("pointer", "version https://git-lfs.github.com/spec/v1\n");
    expect_mentions(message_of([&] { load_weights(layer, pointer); }), {"git lfs pull"});
  }

  TEST_CASE("a layer may be named like a wrapper, but not in another encoding than UTF-8") {
    const TemporaryFolder folder;
    const LinearConfig config{.in_features = 1, .out_features = 1, .bias = false};
    Sequential net;
    net.add("module", config.init());
    for (const char* path : {"module.weight", "module.module.weight"}) {
      randomize_weights(net, 1);
      save_safetensors(folder / "weights", {{path, Tensor::from({1, 1}, {7})}});
      load_weights(net, folder / "weights");
      CHECK(net.forward(Tensor::from({1}, {2})).to_vector() == std::vector<float>{14});
    }
    net.add("caf\xe9", config.init());
    randomize_weights(net, 1);
    expect_mentions(message_of([&] { save_weights(net, folder / "weights"); }), {"not UTF-8"});
  }

  TEST_CASE("loaded weights take the model's type and device") {
    auto layer = LinearConfig{.in_features = 2, .out_features = 1, .bias = false}.init();
    layer.to(Device("reference"));
    layer.to(DType::f64);
    set_weights(layer, {{"weight", Tensor::from({1, 2}, {2, 3}).to(DType::f16)}});
    CHECK(layer.forward(Tensor::from<double>({2}, {1, 10}, Device("reference"))).to_vector() ==
          std::vector<float>{32});
  }

  TEST_CASE("all that does not fit is reported together, and nothing changes") {
    auto norm = BatchNorm2dConfig{.num_features = 2}.init();
    randomize_weights(norm, 1);
    const Tensor before = norm.parameter("running_mean");
    const Tensor two = Tensor::zeros({2});
    const std::string message = message_of([&] {
      set_weights(norm, {{"weight", Tensor::zeros({3})},
                         {"running_mean", two},
                         {"running_var", two},
                         {"gamma", two},
                         {"num_batches_tracked", two}});
    });
    expect_mentions(message,
                    {"missing: bias [2]", "misshapen: weight has shape [3]", "unexpected: gamma"});
    CHECK(message.find("num_batches_tracked") == std::string::npos);
    CHECK(distance(norm.parameter("running_mean"), before) == 0);
  }
}
