// Every rank runs these tests, and compares its trainer with one that has the whole batch alone.

#include <cmath>
#include <cstdlib>
#include <tarn/tarn.hpp>

#include "support/onnx_file.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

const Ranks& ranks() {
  static const Ranks all = [] {
    const Ranks joined = Ranks::join({.timeout_seconds = 120});
    // The ranks share one GPU, which NCCL allows only if it takes them for different machines.
    setenv("NCCL_HOSTID", ("rank" + std::to_string(joined.rank())).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    return joined;
  }();
  REQUIRE(all.count() > 1);
  return all;
}

bool is_last() { return ranks().rank() == ranks().count() - 1; }

nn::AnyModule from_layers(const std::string& layers) {
  return nn::ModelFile::from_json(R"({"type": "Sequential", "layers": [)" + layers + "]}").model;
}

nn::AnyModule network(bool with_norms) {
  const auto norm = [&](const std::string& axes, const std::string& features) {
    return with_norms ? R"({"type": "BatchNorm)" + axes + R"(", "num_features": )" + features + "},"
                      : "";
  };
  return from_layers(
      R"({"type": "Conv2d", "in_channels": 8, "out_channels": 8, "kernel_size": 3, "bias": false},)" +
      norm("2d", "8") +
      R"({"type": "Tanh"}, {"type": "Flatten"}, {"type": "Dropout", "p": 0.2},
         {"name": "hidden", "type": "Linear", "in_features": 32, "out_features": 5, "bias": false},)" +
      norm("1d", "5") +
      R"({"type": "Tanh"}, {"type": "Linear", "in_features": 5, "out_features": 3})");
}

/// Its first labels are ignored, so a rank's share may have none that count.
nn::Batch labelled(int64_t size, int seed) {
  const Tensor labels = Tensor::from<int>({8}, {-100, 1, -100, 2, 2, 0, 1, 0});
  return {{Tensor::random({size, 8, 4, 4}, {}, DType::f64, seed)},
          {size > 1 ? labels.slice(0, 0, size) : labels.slice(0, 1, 2)}};
}

nn::Batch with_values(int64_t size, int seed) {
  return {labelled(size, seed).inputs,
          {Tensor::random({size, 3}, {}, DType::f64, seed) * 0.4 + 0.5}};
}

nn::Batch part_of(nn::Batch batch, Range samples) {
  for (Tensors* tensors : {&batch.inputs, &batch.targets}) {
    for (Tensor& tensor : *tensors) tensor = tensor.slice(0, samples.begin, samples.end);
  }
  return batch;
}

nn::Batch share_of(const nn::Batch& batch) {
  return part_of(batch, ranks().share_of(batch.size()));
}

/// Two trainers of one model. Only rank 0 starts with the right weights.
struct Pair {
  Pair(const nn::AnyModule& model, const nn::SingleLoss& loss,
       const nn::TrainerOptions& options = {},
       const nn::OptimizerConfig& optimizer = nn::SGDConfig{.lr = 0.1, .momentum = 0.9})
      : whole(model),
        shared(model),
        alone(*whole, loss, optimizer, device(), in_f64_by_default(options)),
        together(*shared, loss, optimizer, device(), on_ranks(in_f64_by_default(options))) {
    nn::initialize_weights(*whole, 0);
    if (!is_last()) nn::initialize_weights(*shared, ranks().rank());
  }

  static nn::TrainerOptions in_f64_by_default(nn::TrainerOptions options) {
    options.dtype = options.dtype.value_or(DType::f64);
    return options;
  }

  static nn::TrainerOptions on_ranks(nn::TrainerOptions options) {
    options.ranks = ranks();
    options.bucket_bytes = 1500;
    return options;
  }

  void step(const nn::Batch& batch, const nn::Batch& share) {
    CHECK(std::abs(together.step(share).loss - alone.step(batch).loss) < tolerance);
  }

  /// A size comes again so that a GPU replays it, also after another that only some ranks notice.
  void train(nn::Batch (*batch_of)(int64_t, int), std::initializer_list<int64_t> sizes) {
    for (const int64_t size : sizes) {
      const nn::Batch batch = batch_of(size, static_cast<int>(alone.steps()));
      step(batch, share_of(batch));
    }
    expect_same_weights();
  }

  void expect_same_weights() const {
    const NamedTensors ours = nn::weights(*shared);
    for (const auto& [path, tensor] : nn::weights(*whole))
      CHECK_MESSAGE(distance(ours.at(path), tensor) < tolerance, path.c_str());
  }

  nn::AnyModule whole;
  nn::AnyModule shared;
  nn::Trainer alone;
  nn::Trainer together;
  double tolerance = 1e-11;
};

}  // namespace

TEST_SUITE("trainer") {
  TEST_CASE("uneven and empty shares give the step of one process, dropout included") {
    Pair pair(network(false), nn::CrossEntropy{.weight = {1, 2, 5}, .label_smoothing = 0.1});
    pair.train(labelled, {8, 8, 7, 8, 7, 7, 1, 1, 2, 8});
    const nn::Batch batch = labelled(4, 20);
    pair.step(batch, part_of(batch, {0, is_last() ? 4 : 0}));
    pair.expect_same_weights();

    for (const int64_t size : {7, 1}) {
      const nn::StepResult all = pair.alone.evaluate(labelled(size, 30));
      const nn::StepResult own = pair.together.evaluate(share_of(labelled(size, 30)));
      const auto [begin, end] = ranks().share_of(size);
      CHECK(std::abs(own.loss - all.loss) < 1e-11);
      CHECK(distance(own.outputs[0], all.outputs[0].slice(0, begin, end)) < 1e-11);
    }
  }

  TEST_CASE("so do shared statistics, with accumulation, clipping and a frozen layer") {
    nn::TrainerOptions options{.accumulate = 2, .sync_batch_norm = true};
    options.updates.clip_norm = 0.5;
    options.updates.groups = {{.match = "hidden", .frozen = true}};
    Pair pair(network(true), nn::cross_entropy, options, nn::AdamWConfig{.lr = 0.01});
    pair.train(labelled, {8, 7, 8, 8, 7, 2});
  }

  TEST_CASE("so do sums, and losses that are made of others") {
    const auto loss = [](const Tensor& y, const Tensor& target) {
      return sqrt(nn::mse_loss(y, target)) + nn::cross_entropy(y, target) + (y * target).mean() +
             nn::Huber{.reduction = nn::Reduce::sum}(y, target) * 0.1 +
             nn::sum_over_ranks((y * y).sum()) / nn::sum_over_ranks(target.sum());
    };
    Pair(network(false), loss).train(with_values, {7, 1, 7});
  }

  TEST_CASE("an imported batch norm shares its statistics, whose variance does not cancel") {
    using namespace testing::onnx;
    const Tensor ones = Tensor::full({{3}}, 1);
    const TemporaryFolder folder;
    const std::string graph =
        input("x") + stored("w", ones) + stored("b", ones) + stored("mean", ones) +
        stored("variance", ones) +
        node("BatchNormalization", {"x", "w", "b", "mean", "variance"}, {"y"}) + output("y");
    Pair pair(nn::load_onnx(folder.write("norm.onnx", model(graph))), nn::mse_loss,
              {.sync_batch_norm = true});
    pair.tolerance = 1e-6;
    pair.train(
        [](int64_t size, int seed) {
          const Tensor x = Tensor::random({size, 3}, {}, DType::f64, seed);
          return nn::Batch{{x + 1e8}, {x}};
        },
        {7, 2});
  }

  TEST_CASE("without sharing, each rank normalises alone, and all keep rank 0's statistics") {
    Pair pair(from_layers(R"({"name": "bn", "type": "BatchNorm2d", "num_features": 8})"),
              nn::mse_loss);
    const Tensor x = labelled(7, 0).inputs[0];
    const Tensor own = share_of({{x}, {}}).inputs[0];
    CHECK(distance(pair.together.step(own, own).outputs[0],
                   nn::normalize(own, {0, 2, 3}, {}, {}, 1e-5).y) < 1e-11);
    const Tensor first = x.slice(0, 0, ceil_div(7, ranks().count()));
    CHECK(distance(nn::weights(*pair.shared).at("bn.running_mean"), first.mean({0, 2, 3}) * 0.1) <
          1e-11);
  }

  TEST_CASE("instance norm keeps the running statistics of all ranks' samples") {
    Pair pair(from_layers(R"({"type": "InstanceNorm2d", "num_features": 8, "affine": true,
                              "track_running_stats": true}, {"type": "Flatten"},
                             {"type": "Linear", "in_features": 128, "out_features": 3})"),
              nn::cross_entropy);
    pair.train(labelled, {7, 1, 7});
  }

  TEST_CASE("in f32 and bf16 they agree up to rounding") {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      Pair pair(network(true), nn::cross_entropy, {.dtype = dtype, .sync_batch_norm = true});
      pair.tolerance = dtype == DType::f32 ? 1e-5 : 2e-2;
      pair.train(labelled, {8, 8, 8});
    }
  }

  TEST_CASE("an overflow of f16 on one rank skips the update on all") {
    Pair pair(network(false), nn::mse_loss, {.dtype = DType::f16});
    const nn::Batch batch = with_values(6, 0);
    batch.targets[0].slice(0, 5, 6).copy_from(Tensor::full({{1, 3}}, 1000));
    pair.together.step(share_of(batch));
    CHECK(pair.together.skipped_updates() == 1);
    pair.expect_same_weights();
  }

  TEST_CASE("a step that fails on one rank throws on all, and changes nothing") {
    Pair pair(network(false), nn::cross_entropy);
    const nn::Batch good = share_of(labelled(6, 0));
    const Tensor& x = good.inputs[0];
    const Tensor& labels = good.targets[0];
    const auto step = [&](const Tensor& last_x, const Tensor& last_labels) {
      return [=, &pair] {
        is_last() ? pair.together.step(last_x, last_labels) : pair.together.step(good);
      };
    };
    expect_mentions(message_of(step(x, labels * 0 + 3)), {"index 3 is out of range"});
    expect_mentions(message_of(step(x.slice(1, 0, 7), labels)), {"Conv2d"});
    expect_mentions(message_of<nn::Diverged>(step(x * NAN, labels)), {"step 1 is NaN"});
    expect_mentions(message_of([&] { pair.together.step(part_of(good, {0, 0})); }), {"is empty"});
    pair.train(labelled, {6});
  }

  TEST_CASE("ranks that disagree are told so, and do not wait") {
    const nn::Batch share = share_of(with_values(6, 0));
    Pair other_rate(network(false), nn::mse_loss, {}, nn::SGDConfig{.lr = is_last() ? 1 : 0.1});
    expect_mentions(message_of([&] { other_rate.together.step(share); }), {"optimizer", "rank 0"});

    Pair other_loss(network(false), [](const Tensor& y, const Tensor& target) {
      return is_last() ? y.mean() : nn::mse_loss(y, target);
    });
    expect_mentions(message_of([&] { other_loss.together.step(share); }), {"different things"});

    expect_mentions(message_of<Error>(
                        [] { is_last() ? void(ranks().sum({1})) : void(ranks().from_first("")); }),
                    {"out of step"});
  }

  TEST_CASE("only rank 0 writes and reads a checkpoint, which one process can share with it") {
    const nn::TrainerOptions options{.accumulate = 2, .sync_batch_norm = true};
    const TemporaryFolder own;
    Pair before(network(true), nn::cross_entropy, options);
    before.train(labelled, {7, 7, 7});
    before.alone.save_checkpoint(own / "alone");
    before.together.save_checkpoint(own / "together", {{"note", "kept"}});
    CHECK(std::filesystem::exists(own / "together") == ranks().is_first());

    Pair after(network(true), nn::cross_entropy, options);
    expect_mentions(message_of([&] { after.together.load_checkpoint(own / "none"); }), {"none"});
    after.alone.load_checkpoint(own / (ranks().is_first() ? "together" : "alone"));
    CHECK(after.together.load_checkpoint(own / "together").at("note") == "kept");
    after.train(labelled, {7, 7, 7});
    CHECK(after.together.steps() == 6);
  }

  TEST_CASE("a loader gives each rank its share of the batches of one process") {
    const nn::Arrays samples(labelled(7, 0).inputs, labelled(7, 0).targets,
                             {.augmentation = nn::Augmentation{.horizontal_flip = 0.5}});
    nn::DataLoader whole(samples, {.batch = 6});
    nn::DataLoader shared(samples, {.batch = 6, .ranks = ranks()});
    for (int step = 0; step < 4; ++step)
      CHECK(distance(shared.next().inputs[0], share_of(whole.next()).inputs[0]) == 0);
  }
}
