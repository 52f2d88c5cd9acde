#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <tarn/nn/pool.hpp>

#include "support/testing.hpp"

namespace tarn::testing {

/// A folder in which command lines run, with `tarn` on their path.
class CommandFolder : public TemporaryFolder {
 public:
  /// Checks the exit status, and returns all that was printed.
  std::string shell(const std::string& line, int expected_status = 0) const {
    const int status = std::system(
        fmt::format("cd '{}' && PATH='{}':$PATH && ({}) >printed 2>&1", (*this / "").string(),
                    std::filesystem::path(TARN_CLI).parent_path().string(), line)
            .c_str());
    std::string printed = contents(*this / "printed");
    CHECK_MESSAGE(WEXITSTATUS(status) == expected_status, line, ": ", printed);
    return printed;
  }
};

/// Has pool.json, x.npy and the shipped configs.
class Shell : public CommandFolder {
 public:
  Shell() {
    write("pool.json", R"({"type": "MaxPool2d", "kernel_size": 2})");
    save_npy(*this / "x.npy", x);
    std::filesystem::create_directory_symlink(std::filesystem::absolute("configs"),
                                              *this / "configs");
  }

  std::string tarn(const std::string& arguments, int expected_status = 0) const {
    return shell("tarn " + arguments, expected_status);
  }

  Tensor load(std::string_view name) const { return load_npy(*this / name); }

  const Tensor x = Tensor::random({2, 3, 4, 6}, {}, DType::f64);
  const nn::WithIndices expected = nn::max_pool2d.with_indices(x, {.kernel_size = 2});
};

}  // namespace tarn::testing
