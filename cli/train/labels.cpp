#include "cli/train/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tarn/math.hpp>

namespace tarn::cli {
namespace {

/// Throws, with the sample, unless `is_valid` gives true for all labels.
void require_all(const Tensor& labels, const std::function<Tensor(const Tensor&)>& is_valid,
                 std::string_view rule) {
  // A part at a time, since labels for each pixel can fill much of the memory.
  constexpr int64_t part_size = 1 << 20;
  const Tensor flat = labels.reshape({-1});
  const int64_t count = flat.shape()[0];
  for (int64_t start = 0; start < count; start += part_size) {
    const Tensor part = flat.slice(0, start, std::min(count, start + part_size)).to(DType::f64);
    const Tensor is_wrong = !is_valid(part);
    if (is_wrong.sum().to_vector<int64_t>()[0] == 0) continue;
    const int64_t at = is_wrong.to(DType::i32).argmax().to_vector<int64_t>()[0];
    throw InvalidArgument(fmt::format("the label {:.10g} of sample {} is out of range: {}",
                                      part.to_vector<double>()[at],
                                      (start + at) / (count / labels.shape()[0]), rule));
  }
}

Tensor checked_probabilities(const Tensor& labels) {
  require_all(
      labels, [](const Tensor& p) { return (p >= 0) & (p <= 1); }, "probabilities are from 0 to 1");
  return labels;
}

}  // namespace

Tensor checked_labels(const Tensor& labels, const Shape& output, const nn::LossConfig& loss) {
  if (std::holds_alternative<nn::BCEWithLogits>(loss)) return checked_probabilities(labels);
  const auto* cross_entropy = std::get_if<nn::CrossEntropy>(&loss);
  if (cross_entropy == nullptr) return labels;
  const auto advice = R"(; for a regression, set the "loss" in the model file's "training")";
  if (output.rank() < 2 || output[1] < 2) {
    throw InvalidArgument(fmt::format(
        "cross-entropy needs an output for each of at least two classes, but the model gives {}{}",
        to_string(output), advice));
  }
  const int64_t classes = output[1];
  if (labels.shape().rank() == output.rank() && labels.shape()[1] == classes) {
    try {
      return checked_probabilities(labels).to(is_floating(labels.dtype()) ? labels.dtype()
                                                                          : DType::f32);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(error.what() + std::string(advice));
    }
  }
  require_all(
      labels,
      [&](const Tensor& label) {
        return ((label >= 0) & (label < classes) & (floor(label) == label)) |
               (label == cross_entropy->ignore_index);
      },
      fmt::format("the model's {} classes are the whole numbers from 0 to {}", classes,
                  classes - 1));
  if (labels.dtype() == DType::boolean) return labels.to(DType::u8);
  return is_floating(labels.dtype()) ? labels.to(DType::i64) : labels;
}

int64_t check_classes(int64_t count, const Shape& output, const nn::LossConfig& loss) {
  const int64_t most = std::holds_alternative<nn::CrossEntropy>(loss) && output.rank() > 1
                           ? output[1]
                       : std::holds_alternative<nn::BCEWithLogits>(loss) ? 2
                                                                         : count;
  if (count > most)
    throw InvalidArgument(
        fmt::format("it has {} classes, but the model has outputs for only {}", count, most));
  return most;
}

}  // namespace tarn::cli
