#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <tarn/nn/model_file.hpp>
#include <tarn/nn/summary.hpp>

namespace tarn::cli {

/// An empty string is an option that was not given.
struct Options {
  std::string model;
  std::string type;
  std::string backend;
  std::string dtype;
  std::string memory_format;
  bool allow_tf32 = false;
  /// These replace the model file's, unless they are empty.
  nn::PictureSettings picture;
  std::optional<nn::PictureSettings::Interpolation> interpolation;

  std::vector<std::string> input_shapes;
  std::string format = "table";
  int depth = std::numeric_limits<int>::max();

  /// These four hold paths, each of which may follow a name and `=`.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> grad_outputs;
  std::vector<std::string> grad_inputs;
  std::string grad_weights;
  std::string weights;
  std::optional<std::uint64_t> random_weights;
  std::string axes = "nchw";
  std::string indices;
  bool training = false;
  std::uint64_t seed = 0;
  bool profile = false;

  Device device(const Ranks& ranks = {}) const {
    return ranks.device(backend.empty() ? "cpu" : backend);
  }
  std::optional<DType> chosen_type() const {
    return dtype.empty() ? std::nullopt : std::optional(parse_dtype(dtype));
  }
  MemoryFormat format_or(MemoryFormat otherwise) const {
    return memory_format.empty() ? otherwise : parse_memory_format(memory_format);
  }
};

/// Returns the exit status.
int run_command_line(int argc, const char* const* argv);

/// With the options' picture settings.
nn::ModelFile load_model(const Options& options);

void summary(const Options& options);
void run(const Options& options);
void backends();

/// On standard output, in the format and depth of the options.
void print(const nn::Summary& summary, const Options& options);

}  // namespace tarn::cli
