#include <fmt/format.h>

#include <tarn/tarn.hpp>

#include "support/shell.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// Follows a command that was started in the background.
constexpr const char* await_checkpoint =
    "while kill -0 $! && [ ! -e w.checkpoint ]; do sleep 0.01; done; ";

/// Has plain.json and normed.json, and eleven samples in x.npy and y.npy.
class Job : public CommandFolder {
 public:
  Job() {
    for (const auto& [name, layer] : {std::pair("plain.json", R"("Tanh")"),
                                      {"normed.json", R"("BatchNorm2d", "num_features": 4)"}}) {
      write(name, fmt::format(R"({{"type": "Sequential", "input_shape": [1, 1, 4, 4],
          "training": {{"batch": 5, "augmentation": {{"horizontal_flip": 0.5}},
                        "optimizer": {{"type": "SGD", "lr": 0.1, "momentum": 0.9}}}}, "layers": [
          {{"type": "Conv2d", "in_channels": 1, "out_channels": 4, "kernel_size": 3}},
          {{"type": {}}}, {{"type": "Flatten"}}, {{"type": "Dropout", "p": 0.1}},
          {{"type": "Linear", "in_features": 16, "out_features": 3}}]}})",
                              layer));
    }
    save_npy(*this / "x.npy", Tensor::random({11, 1, 4, 4}));
    save_npy(*this / "y.npy", Tensor::from<int>({11}, {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1}));
  }

  static std::string train(std::string_view arguments) {
    return fmt::format("tarn train --data x.npy --labels y.npy {}", arguments);
  }
  static std::string on(int ranks, std::string_view command) {
    return fmt::format("\"$TARN_MPIRUN\" -n {} {}", ranks, command);
  }

  /// Sends the signal to rank 1 of an endless run that has a checkpoint, and expects it to fail.
  std::string signalled(std::string_view signal, std::string_view options = "") const {
    write("rank", "echo $$ >pid${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; exec \"$@\"");
    const std::string endless = train("plain.json --dtype f64 --epochs 1000000 --output w ");
    return shell(fmt::format("{} {} & {} kill -{} $(cat pid1); ! wait $!",
                             on(2, "sh rank " + endless), options, await_checkpoint, signal));
  }

  /// One process goes on from w.checkpoint, and ends as if it had done all the work.
  void expect_to_resume() const {
    const std::string refusal =
        shell(train("plain.json --dtype f64 --output w --resume --epochs 1") + "; true");
    const std::size_t at = refusal.find("is of epoch ");
    const int64_t epoch = at == std::string::npos ? 1 : std::stoll(refusal.substr(at + 12));
    const std::string rest = train(fmt::format("plain.json --dtype f64 --epochs {} ", epoch + 1));
    shell(rest + "--output w --resume && " + rest + "--output whole");
    expect_same_weights("w", "whole", 1e-9);
  }

  void expect_same_weights(std::string_view name, std::string_view wanted,
                           double tolerance = 1e-5) const {
    const NamedTensors found = load_safetensors(*this / name);
    for (const auto& [path, tensor] : load_safetensors(*this / wanted))
      CHECK_MESSAGE(distance(found.at(path), tensor) < tolerance, path.c_str());
  }
};

int64_t count_of(const std::string& text, std::string_view part) {
  int64_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_SUITE("command") {
  TEST_CASE_FIXTURE(Job, "2 and 3 ranks end with the weights and the figures of one process") {
    for (const std::string model : {"plain.json", "normed.json --sync-batch-norm"}) {
      const std::string command = train(model + " --epochs 2 --val-data x.npy --val-labels y.npy");
      const std::string alone = shell(command + " --output whole");
      const std::size_t last_epoch = alone.find("epoch 2/2");
      const std::string figures = alone.substr(last_epoch, alone.rfind("%;") - last_epoch);
      for (const int ranks : {2, 3}) {
        const std::string printed = shell(on(ranks, command + " --output w"));
        CHECK(printed.starts_with(fmt::format("Training on {} ranks\n", ranks)));
        CHECK_MESSAGE(count_of(printed, figures) == 1, printed);
        expect_same_weights("w", "whole");
      }
    }
  }

  TEST_CASE_FIXTURE(Job, "a checkpoint resumes with another number of ranks") {
    const std::string command = train("normed.json --sync-batch-norm --accumulate 2 ");
    shell(command + "--epochs 2 --output whole");
    shell(on(3, command + "--epochs 1 --output w"));
    shell(on(2, command + "--epochs 2 --output w --resume"));
    expect_same_weights("w", "whole");
  }

  TEST_CASE_FIXTURE(Job, "a rank that is killed ends the job, and leaves a whole checkpoint") {
    expect_mentions(signalled("KILL", "--checkpoint-every 0"), {"signal 9"});
    CHECK(!std::filesystem::exists(*this / "w"));
    expect_to_resume();
  }

  TEST_CASE_FIXTURE(Job, "so does one that stalls") {
    expect_mentions(signalled("STOP", "--rank-timeout 6"), {"rank 0", "waited for 6 s"});
    expect_to_resume();
  }

  TEST_CASE_FIXTURE(Job, "a signal to one rank makes rank 0 save") {
    expect_mentions(signalled("TERM"), {"rank 1: interrupted", "--resume"});
    expect_to_resume();
  }

  TEST_CASE_FIXTURE(Job, "an error on one rank is printed once, and keeps what was learned") {
    shell("mkdir -p all/a all/b");
    for (const char* name : {"a/0", "a/1", "b/0", "b/1"})
      save_picture(*this / fmt::format("all/{}.png", name), Tensor::full({{4, 4}}, 0.5));
    write("all/b/1.png", "");
    const std::string printed =
        shell(on(2, "tarn train plain.json --data all --batch 2 --no-shuffle --output w"), 2);
    expect_mentions(printed, {"rank 1: ", "after step 1"});
    CHECK(count_of(printed, "b/1.png") == 1);
  }

  TEST_CASE_FIXTURE(Job, "ranks with different data are refused") {
    save_npy(*this / "z.npy", Tensor::zeros({11, 1, 4, 4}));
    expect_mentions(
        shell(on(1, train("plain.json --output w")) +
                  " : -n 1 tarn train plain.json --data z.npy --labels y.npy --output w",
              2),
        {"rank 1: data: it is"});
  }

  TEST_CASE_FIXTURE(Job, "so are ranks with different numbers of epochs") {
    const std::string command = train("plain.json --output w");
    expect_mentions(shell(on(1, command) + " : -n 1 " + command + " --epochs 2", 2),
                    {"rank 1: epochs: it is 2, but on rank 0 it is 1"});
  }

  TEST_CASE_FIXTURE(Job, "shared statistics are advised only where they would help") {
    const auto refusal = [&](const std::string& layer) {
      write("flat.json",
            R"({"type": "Sequential", "layers": [{"type": "Flatten"}, )" + layer + "]}");
      return shell(on(2, train("flat.json --batch 3 --output w")), 2);
    };
    expect_mentions(refusal(R"({"type": "BatchNorm1d", "num_features": 16})"),
                    {"gets 1 of a batch's 3 samples", "--sync-batch-norm"});
    CHECK(count_of(refusal(R"({"type": "BatchNorm1d", "num_features": 5})"), "--sync") == 0);
  }

  TEST_CASE_FIXTURE(Job, "data that is cut short during a run ends it with a message") {
    const std::string endless = train("plain.json --dtype f64 --epochs 1000000 --output w");
    expect_mentions(shell("cp x.npy kept; " + on(2, endless) + " & " + await_checkpoint +
                          ": >x.npy; ! wait $! && mv kept x.npy"),
                    {"a file of data may have been overwritten"});
    expect_to_resume();
  }

  TEST_CASE_FIXTURE(Job, "an MPI that does not reach the launcher's other ranks is refused") {
    expect_mentions(shell("SLURM_STEP_NUM_TASKS=2 " + train("plain.json --output w"), 3),
                    {"reaches only 1"});
  }
}

TEST_SUITE("refusals") {
  TEST_CASE_FIXTURE(Job, "under a launcher but without MPI, nothing is trained") {
    const std::string command = " TARN_MPI_LIBRARY=./none " + train("plain.json --output w");
    for (const std::string launcher :
         {"OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=2", "SLURM_STEP_NUM_TASKS=2", "PMIX_RANK=0"})
      expect_mentions(shell(launcher + command, 3), {"several ranks", "MPI"});
    CHECK(!std::filesystem::exists(*this / "w.checkpoint"));
    // A batch script's own command, and a job of one task, need no MPI.
    shell("SLURM_NTASKS=2 SLURM_PROCID=0" + command);
    shell("PMI_SIZE=1 PMI_RANK=0" + command);
  }
}
