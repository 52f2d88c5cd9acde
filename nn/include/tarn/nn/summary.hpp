#pragma once

#include <iosfwd>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tarn/nn/compile.hpp"

namespace tarn::nn {

/// What a model does to one input shape, worked out without running it.
struct Summary {
  /// One call of a module. A container's figures include its children's.
  struct Row {
    std::string name{};
    std::string path{};
    std::string type{};
    /// Those that differ from their defaults.
    std::string settings{};
    int depth = 0;
    /// Empty if the shapes stopped fitting in this row or inside it.
    std::optional<Shape> output{};
    bool failed = false;
    int64_t parameters = 0;
    int64_t multiply_adds = 0;
    int64_t pooling_work = 0;
    int64_t output_bytes = 0;
    /// Empty where the output has no spatial axes.
    Shape receptive_field{};
    std::string kernel{};
    std::optional<double> microseconds{};
    /// Those after the first.
    std::vector<Shape> more_outputs{};
  };

  enum class Format : std::uint8_t { table, markdown, json };

  struct Style {
    Format format = Format::table;
    /// How many levels of children to show.
    int depth = std::numeric_limits<int>::max();
    bool colour = false;
  };

  TensorType input;
  /// The model first, then each module before its children.
  std::vector<Row> rows{};
  /// Empty unless the shapes stopped fitting.
  std::string error{};
  /// Those after the first.
  std::vector<TensorType> more_inputs{};

  /// Adds the kernels, and any times, from `plan_steps` or an Executable of the same model.
  void add_steps(const std::vector<Step>& steps);

  std::string to_string(const Style& style) const;
};

Summary summarize(const Module& model, const Shape& input, DType dtype = DType::f32);
Summary summarize_all(const Module& model, const std::vector<TensorType>& inputs);

std::ostream& operator<<(std::ostream& out, const Summary& summary);

}  // namespace tarn::nn
