#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <tarn/nn/pool.hpp>

#include "support/testing.hpp"

namespace tarn::testing {

/// Runs `tarn` in a folder of its own, which has pool.json, x.npy and the shipped configs.
class Shell : public TemporaryFolder {
 public:
  Shell() {
    write("pool.json", R"({"type": "MaxPool2d", "kernel_size": 2})");
    save_npy(*this / "x.npy", x);
    std::filesystem::create_directory_symlink(std::filesystem::absolute("configs"),
                                              *this / "configs");
  }

  /// Checks the exit status, and returns all that was printed.
  std::string tarn(const std::string& arguments, int expected_status = 0) const {
    const int status = std::system(
        fmt::format("cd '{}' && '{}' {} >log 2>&1", (*this / "").string(), TARN_CLI, arguments)
            .c_str());
    std::string printed = contents(*this / "log");
    CHECK_MESSAGE(WEXITSTATUS(status) == expected_status, arguments, ": ", printed);
    return printed;
  }

  Tensor load(std::string_view name) const { return load_npy(*this / name); }

  const Tensor x = Tensor::random({2, 3, 4, 6}, {}, DType::f64);
  const nn::WithIndices expected = nn::max_pool2d.with_indices(x, {.kernel_size = 2});
};

}  // namespace tarn::testing
