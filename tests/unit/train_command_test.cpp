#include <fmt/format.h>

#include <cmath>
#include <tarn/tarn.hpp>

#include "support/shell.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// Has net.json, and ten samples in x.npy and y.npy.
class Workshop : public CommandFolder {
 public:
  Workshop() {
    write_model("net.json");
    save_npy(*this / "x.npy", x);
    save_npy(*this / "y.npy", labels);
  }

  void write_model(std::string_view name, std::string_view recipe = "", int outputs = 3) const {
    write(name, fmt::format(R"({{"type": "Sequential", "name": "<a&b>", "input_shape": [1, 1, 4, 4],
        "training": {{{}}}, "layers": [
        {{"type": "Conv2d", "in_channels": 1, "out_channels": 4, "kernel_size": 4, "bias": false}},
        {{"name": "bn", "type": "BatchNorm2d", "num_features": 4}}, {{"type": "Flatten"}},
        {{"type": "Dropout", "p": 0.1}},
        {{"name": "fc", "type": "Linear", "in_features": 4, "out_features": {}}}]}})",
                            recipe, outputs));
  }

  std::string train(const std::string& arguments, int expected_status = 0) const {
    return shell(command + arguments, expected_status);
  }

  std::string bytes(std::string_view name) const { return contents(*this / name); }
  bool has(std::string_view name) const { return std::filesystem::exists(*this / name); }

  const std::string command = "tarn train net.json --data x.npy --labels y.npy ";
  const Tensor x = Tensor::random({10, 1, 4, 4});
  const Tensor labels = Tensor::from<int>({10}, {0, 1, 2, 0, 1, 2, 0, 1, 2, 0});
};

}  // namespace

TEST_SUITE("train_command") {
  TEST_CASE_FIXTURE(Workshop, "it does what the library does, and flags override the recipe") {
    write_model("net.json", R"("epochs": 9, "optimizer": {"type": "Adam", "lr": 0.05})");
    const std::string printed = train(
        "--output w --epochs 2 --batch 4 --optimizer sgd --momentum 0.9 --weight-decay 0.1 "
        "--no-shuffle --seed 3 --val-data x.npy --val-labels y.npy --log log.csv --plot plot.svg");
    nn::ModelFile file = nn::ModelFile::load(*this / "net.json");
    nn::initialize_weights(*file.model, 3);
    nn::Trainer trainer(*file.model, nn::cross_entropy, nn::SGDConfig{0.05, 0.9, 0, 0.1}, {},
                        {.seed = 3});
    nn::DataLoader data(nn::Arrays(x, labels), {.batch = 4, .shuffle = false});
    while (trainer.steps() < 6) trainer.step(data.next());
    const NamedTensors written = load_safetensors(*this / "w");
    for (const auto& [path, tensor] : nn::weights(*file.model))
      CHECK(distance(written.at(path), tensor) < 1e-6);
    CHECK(written.at("bn.num_batches_tracked").to_vector()[0] == 6);

    const std::string score = fmt::format("loss {:#.4g}", trainer.evaluate({{x}, {labels}}).loss);
    expect_mentions(printed, {"epoch 2/2", "validation " + score});
    CHECK(printed.find('\r') == std::string::npos);
    expect_mentions(shell("tarn score net.json --weights w --data x.npy --labels y.npy"), {score});
    expect_mentions(bytes("log.csv"), {"epoch,steps,lr,loss,accuracy,val_loss", "\n2,6,0.05,"});
    expect_mentions(bytes("plot.svg"), {"<polyline", "&#60;a&#38;b&#62;"});
  }

  TEST_CASE_FIXTURE(Workshop, "a run can be made longer, but not changed") {
    write_model("net.json", R"("batch": 4, "accumulate": 2, "augmentation": {"crop": "resized"})");
    train("--output whole --epochs 4");
    expect_mentions(train("--output w --resume", 2), {"w.checkpoint", "no such checkpoint"});
    train("--output w --epochs 2 --threads 3");
    expect_mentions(train("--output w --epochs 4 --resume --batch 5 --lr 1", 2),
                    {"batch: it was 4, and is now 5", "optimizer: "});
    expect_mentions(train("--output w --resume", 2), {"of epoch 2"});
    train("--output w --epochs 4 --resume");
    CHECK(bytes("w") == bytes("whole"));
    save_npy(*this / "x.npy", x + 1);
    expect_mentions(train("--output w --epochs 5 --resume", 2), {"data: it was"});
  }

  TEST_CASE_FIXTURE(Workshop, "Ctrl-C saves a checkpoint that resumes with the same bits") {
    for (const auto& [signal, status] : {std::pair("INT", 130), {"TERM", 143}}) {
      const std::string printed =
          shell(fmt::format("rm -f w* ; {} --batch 2 --epochs 1000000 --output w & "
                            "while kill -0 $! && [ ! -e w.checkpoint ]; do sleep 0.01; done; "
                            "kill -{} $! ; wait $!",
                            command, signal),
                status);
      expect_mentions(printed, {"w.checkpoint", "--resume"});
      CHECK(!has("w"));
      const int64_t steps = std::stoll(printed.substr(printed.find("after step ") + 11));
      const std::string rest = fmt::format("--batch 2 --epochs {} ", steps / 5 + 2);
      shell("cp w.checkpoint whole.checkpoint");
      expect_mentions(train(rest + "--output w --resume"), {fmt::format("after step {}", steps)});
      write("whole.checkpoint.previous", "older");
      expect_mentions(train(rest + "--output whole"), {"whole.checkpoint.previous2"});
      CHECK(bytes("whole.checkpoint.previous") == "older");
      CHECK(bytes("w") == bytes("whole"));
    }
  }

  TEST_CASE_FIXTURE(Workshop, "forgetting --resume does not lose a finished run") {
    train("--output w --epochs 2");
    const std::string finished = bytes("w.checkpoint");
    expect_mentions(train("--output w --epochs 3"), {"w.checkpoint.previous"});
    CHECK(bytes("w.checkpoint.previous") == finished);
  }

  TEST_CASE_FIXTURE(Workshop, "resuming notices one changed value in a large array") {
    write("net.json", R"({"type": "Sequential", "layers": [{"type": "MaxPool1d", "kernel_size": 1,
        "stride": 1048576}, {"type": "Flatten"},
        {"type": "Linear", "in_features": 1, "out_features": 3}]})");
    const Tensor large = Tensor::zeros({66, 1, 1 << 18});
    save_npy(*this / "x.npy", large);
    save_npy(*this / "y.npy", Tensor::zeros({66}, {}, DType::i64));
    train("--output w --batch 2");
    large.data<float>()[(1 << 18) + 5] = 1;
    save_npy(*this / "x.npy", large);
    expect_mentions(train("--output w --batch 2 --epochs 2 --resume", 2), {"all values: it was"});
  }

  TEST_CASE_FIXTURE(Workshop, "an array of u8 does not skip the picture's preparation unasked") {
    save_npy(*this / "x.npy", (abs(x) * 255).to(DType::u8));
    train("--output w");
    write("net.json", R"({"picture": {"mean": 0.5}, )" + bytes("net.json").substr(1));
    expect_mentions(train("--output w", 2), {"x.npy", R"("arrays": true)"});
    expect_mentions(shell("tarn score net.json --weights w --data x.npy --labels y.npy", 2),
                    {R"("arrays": true)"});
    train("--output w --mean 0.5");
  }

  TEST_CASE_FIXTURE(Workshop, "it says how many updates f16 skipped") {
    write_model("net.json", R"("loss": "MSE")");
    save_npy(*this / "y.npy", Tensor::full({{10, 3}}, 2e5));
    expect_mentions(train("--output w --batch 5 --dtype f16"), {"overflowed f16: 2"});
    CHECK(train("--output w --batch 5").find("skipped") == std::string::npos);
  }

  TEST_CASE_FIXTURE(Workshop, "NaN stops the run, and keeps the last good checkpoint") {
    x.slice(0, 9, 10).copy_from(Tensor::full({{1, 1, 4, 4}}, NAN));
    save_npy(*this / "x.npy", x);
    write("w", "earlier");
    expect_mentions(train("--output w --batch 4 --no-shuffle --checkpoint-every 0", 1),
                    {"step 3 is NaN", "after step 2"});
    CHECK(bytes("w") == "earlier");
    for (const auto& [name, tensor] : load_safetensors(*this / "w.checkpoint"))
      CHECK(isnan(tensor).sum().to_vector()[0] == 0);
  }

  TEST_CASE_FIXTURE(Workshop, "mistakes are found before the first step") {
    for (const auto& [arguments, words] : std::map<std::string, std::string>{
             {"--output x.npy", "one of the inputs"},
             {"--output w --log w", "two outputs"},
             {"--output w --plot plot.png", "written as .svg"},
             {"--output nowhere/w", "cannot write"},
             {"--output w --lr nan", "lr"},
             {"--output w --epochs 0", "epochs"},
             {"--output w --batch 3", "--drop-last"},
             {"--output w --val-data x.npy", "needs a file of labels"}})
      expect_mentions(train(arguments, 2), {words});
    for (const auto& [bad, words] :
         {std::pair(labels + 1, "y.npy: the label 3 of sample 2"),
          {labels - 1, "the label -1 of sample 0"},
          {labels * 0.5, "the label 0.5 of sample 1"},
          {labels.slice(0, 0, 9), "10 samples, but the labels have 9"}}) {
      save_npy(*this / "y.npy", bad);
      expect_mentions(train("--output w", 2), {words});
    }
    CHECK(!has("w.checkpoint"));
  }

  TEST_CASE_FIXTURE(Workshop, "a regression, on 8-bit arrays that count as pictures") {
    write("net.json", R"({"type": "Sequential", "picture": {"arrays": true, "mean": 0.5},
        "training": {"loss": "MSE", "epochs": 40, "optimizer": {"type": "SGD", "lr": 0.4}},
        "layers": [{"type": "Flatten"}, {"type": "Linear", "in_features": 1, "out_features": 1}]})");
    save_npy(*this / "x.npy", Tensor::from<std::uint8_t>({2, 1, 1}, {0, 255}));
    save_npy(*this / "y.npy", Tensor::from<double>({2}, {-3, 2.5}));
    train("--output w");
    shell("tarn run net.json --weights w --input x.npy --output out.npy");
    CHECK(distance(load_npy(*this / "out.npy"), Tensor::from({2, 1}, {-3, 2.5})) < 1e-2);
  }

  TEST_CASE_FIXTURE(Workshop, "fine-tuning on a folder, whose classes the weights remember") {
    train("--output old");
    shell("mkdir -p all/dark all/light some/light");
    for (int i = 0; i < 4; ++i) {
      save_picture(*this / fmt::format("all/dark/{}.png", i),
                   Tensor::full({{3, 5 + i, 6}}, 0.05 * i));
      save_picture(*this / fmt::format("all/light/{}.jpg", i),
                   Tensor::full({{7, 4 + i}}, 1 - 0.05 * i));
    }
    shell("cp all/light/0.jpg some/light");
    write_model("two.json", R"("epochs": 60, "optimizer": {"type": "Adam", "lr": 0.03})", 2);
    const std::string tune = "tarn train two.json --weights old --data all --output w";
    expect_mentions(shell(tune), {"Classes: 0 dark, 1 light", "afresh: fc.weight, fc.bias"});
    expect_mentions(shell("tarn score two.json --weights w --data some"), {"accuracy 100.00%"});

    write("all/light/broken.jpg", "");
    expect_mentions(shell(tune, 2), {"all/light/broken.jpg"});
    shell("cp -r some/light all/third");
    expect_mentions(shell(tune, 2), {"3 classes", "only 2"});
  }
}
