#include "cli/train/tally.hpp"

#include <fmt/format.h>

#include <cmath>
#include <tarn/arrange.hpp>

namespace tarn::cli {
namespace {

/// The labels that count, and the hits among them.
std::vector<double> labels_and_hits(const Tensor& y, const Tensor& target,
                                    const nn::LossConfig& loss) {
  if (y.shape().elements() == 0) return {0, 0};
  if (std::holds_alternative<nn::BCEWithLogits>(loss)) {
    return {static_cast<double>(y.shape().elements()),
            ((y > 0) == (target.reshape(y.shape()) > 0.5)).sum().to_vector<double>()[0]};
  }
  const auto* cross_entropy = std::get_if<nn::CrossEntropy>(&loss);
  if (cross_entropy == nullptr) return {0, 0};
  const Tensor guess = y.argmax(1);
  const Tensor truth =
      is_floating(target.dtype()) ? target.argmax(1) : target.reshape(guess.shape()).to(DType::i64);
  const Tensor counts = truth != cross_entropy->ignore_index;
  return stack({counts.sum(), (counts & (guess == truth)).sum()}, 0).to_vector<double>();
}

}  // namespace

void Tally::add(const nn::StepResult& result, const nn::Batch& batch, const nn::LossConfig& loss,
                const Ranks& ranks) {
  const std::vector<double> own = labels_and_hits(result.outputs[0], batch.targets[0], loss);
  const std::vector<double> all = ranks.sum({own[0], own[1], static_cast<double>(batch.size())});
  labels += all[0];
  hits += all[1];
  samples += all[2];
  loss_sum += result.loss * all[2];
}

std::string Tally::text() const {
  const std::optional<double> share = accuracy();
  return (std::isnan(loss()) ? "loss NaN" : fmt::format("loss {:#.4g}", loss())) +
         (share ? fmt::format(", accuracy {:.2f}%", 100 * *share) : "");
}

}  // namespace tarn::cli
