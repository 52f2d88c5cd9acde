#include "cli/train/tally.hpp"

#include <fmt/format.h>

#include <cmath>
#include <tarn/arrange.hpp>

namespace tarn::cli {

void Tally::add(const nn::StepResult& result, const nn::Batch& batch, const nn::LossConfig& loss) {
  const auto size = static_cast<double>(batch.size());
  samples += size;
  loss_sum += result.loss * size;

  const Tensor& y = result.outputs[0];
  const Tensor& target = batch.targets[0];
  if (std::holds_alternative<nn::BCEWithLogits>(loss)) {
    labels += static_cast<double>(y.shape().elements());
    hits += ((y > 0) == (target.reshape(y.shape()) > 0.5)).sum().to_vector<double>()[0];
  } else if (const auto* cross_entropy = std::get_if<nn::CrossEntropy>(&loss)) {
    const Tensor guess = y.argmax(1);
    const Tensor truth = is_floating(target.dtype()) ? target.argmax(1)
                                                     : target.reshape(guess.shape()).to(DType::i64);
    const Tensor counts = truth != cross_entropy->ignore_index;
    const std::vector<double> sums =
        stack({counts.sum(), (counts & (guess == truth)).sum()}, 0).to_vector<double>();
    labels += sums[0];
    hits += sums[1];
  }
}

std::string Tally::text() const {
  const std::optional<double> share = accuracy();
  return (std::isnan(loss()) ? "loss NaN" : fmt::format("loss {:#.4g}", loss())) +
         (share ? fmt::format(", accuracy {:.2f}%", 100 * *share) : "");
}

}  // namespace tarn::cli
