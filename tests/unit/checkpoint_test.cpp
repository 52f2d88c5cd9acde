#include <cmath>

#include "support/small_run.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

double gap_between(const SmallRun& a, const SmallRun& b) {
  double largest = 0;
  for (const auto& [path, tensor] : nn::weights(*a.model))
    largest = std::max(largest, distance(tensor, nn::weights(*b.model).at(path)));
  return largest;
}

std::string replaced(std::string text, std::string_view old, std::string_view now) {
  REQUIRE(text.find(old) != std::string::npos);
  return text.replace(text.find(old), old.size(), now);
}

}  // namespace

TEST_SUITE("checkpoints") {
  TEST_CASE("one of version 1 still resumes") {
    SmallRun unbroken, resumed;
    CHECK(resumed.trainer.load_checkpoint("tests/data/version1.checkpoint").at("data") == "random");
    CHECK(resumed.trainer.steps() == 3);
    unbroken.run_to(8);
    resumed.run_to(8);
    CHECK(gap_between(unbroken, resumed) < 1e-5);
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "one of another run is refused, and changes nothing") {
    SmallRun first;
    first.run_to(3);
    first.trainer.save_checkpoint(*this / "c", {{"data", "cats"}});
    nn::TrainerOptions options = SmallRun::options();
    options.updates.epochs = 5;
    SmallRun other(options, nn::SGDConfig{});
    expect_mentions(
        message_of([&] { other.trainer.load_checkpoint(*this / "c", {{"data", "dogs"}}); }),
        {"another run", "data: it was cats, and is now dogs", "epochs: it was 4, and is now 5",
         R"(optimizer: it was {"type": "AdamW", "lr": 0.1})"});
    CHECK(other.trainer.steps() == 0);
    CHECK(gap_between(other, SmallRun()) == 0);

    auto layer = nn::LinearConfig{2, 2}.init();
    nn::Trainer trainer(layer, nn::mse_loss, nn::AdamWConfig{.lr = 0.1}, {}, SmallRun::options());
    expect_mentions(message_of([&] { trainer.load_checkpoint(*this / "c"); }), {"model: it was"});
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "files that are no whole checkpoint are named") {
    SmallRun run;
    const std::string good = contents("tests/data/version1.checkpoint");
    const auto refusal = [&](const std::string& bytes) {
      return message_of([&] { run.trainer.load_checkpoint(write("bad", bytes)); });
    };
    expect_mentions(refusal(good.substr(0, good.size() - 1)), {"bad: ", "truncated"});
    expect_mentions(refusal(replaced(good, R"(version\":1)", R"(version\":2)")), {"version 2"});
    expect_mentions(refusal(replaced(good, R"(\"steps\")", R"(\"stops\")")), {"damaged", "steps"});
    expect_mentions(refusal(replaced(good, "tarn/step", "tarn/stop")), {R"(no "step")"});
    expect_mentions(refusal(contents("tests/data/small.safetensors")), {"weights alone"});
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "it loads as weights, and never holds NaN") {
    SmallRun run, reader;
    run.run_to(2);
    run.trainer.save_checkpoint(*this / "c");
    nn::load_weights(*reader.model, *this / "c");
    CHECK(gap_between(run, reader) == 0);

    const std::string good = contents(*this / "c");
    nn::weights(*run.model).at("1.bias").copy_from(Tensor::from({2}, {0, NAN}));
    expect_mentions(message_of<nn::Diverged>([&] { run.trainer.save_checkpoint(*this / "c"); }),
                    {"1.bias", "not finite"});
    CHECK(contents(*this / "c") == good);
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "fine-tuning replaces a head of another size, and only that") {
    const auto network = [](int64_t inputs, int64_t hidden, int64_t outputs) {
      nn::Sequential net;
      net.add("body", nn::LinearConfig{inputs, hidden}.init());
      net.add("head", nn::LinearConfig{hidden, outputs}.init());
      return net;
    };
    nn::Sequential old = network(3, 4, 10), tuned = network(3, 4, 2), fresh = tuned;
    nn::randomize_weights(old, 1);
    nn::save_weights(old, *this / "old");
    nn::initialize_weights(fresh, 5);
    CHECK(nn::load_for_fine_tuning(tuned, *this / "old", 5) ==
          std::vector<std::string>{"head.weight", "head.bias"});
    CHECK(distance(nn::weights(tuned)["body.weight"], nn::weights(old)["body.weight"]) == 0);
    CHECK(distance(nn::weights(tuned)["head.weight"], nn::weights(fresh)["head.weight"]) == 0);
    CHECK(nn::load_for_fine_tuning(old, *this / "old", 5).empty());
    for (nn::Sequential unfit : {network(3, 5, 10), network(2, 4, 2)})
      expect_mentions(message_of([&] { nn::load_for_fine_tuning(unfit, *this / "old", 0); }),
                      {"misshapen"});
  }
}
