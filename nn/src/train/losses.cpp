#include "tarn/nn/losses.hpp"

#include <fmt/format.h>

#include "core/src/graph/apply.hpp"
#include "core/src/ops/fused.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/modules/batch_share.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

Field weights_field(std::string_view key, std::vector<double>& weights, std::string_view about) {
  return {.key = key, .member = &weights, .about = about, .presence = Field::when_set, .least = 0};
}

Tensor widened(const Tensor& y) {
  if (!is_floating(y.dtype()))
    throw InvalidArgument("a loss takes a floating-point output, not " + to_string(y.type()));
  return y.to(at_least_f32(y.dtype()));
}

/// The sum of the losses and what their mean is divided by, each over the whole batch.
Tensors whole_sums(const Tensor& losses, const Tensor& divisor) {
  const BatchShare* share = BatchShare::current();
  const Tensors own{losses.sum(), divisor};
  return share != nullptr ? share->sum(own) : own;
}

Tensor mean_over_ranks(const Tensor& losses) {
  const auto count = static_cast<double>(losses.shape().elements());
  const Tensors sums = whole_sums(losses, Tensor::full({{}, losses.dtype()}, count));
  return sums[0] / sums[1];
}

Tensor reduced(const Tensor& losses, Reduce reduction) {
  if (reduction == Reduce::none) return losses;
  if (reduction == Reduce::sum) return sum_over_ranks(losses.sum());
  return BatchShare::current() != nullptr ? mean_over_ranks(losses) : losses.mean();
}

int class_axis(const Tensor& y) { return y.shape().rank() > 1 ? 1 : 0; }

/// `x` times a weight for each class. No weights leave it as it is.
Tensor weighted(const Tensor& x, const std::vector<double>& weights, std::string_view name) {
  if (weights.empty()) return x;
  if (weights.size() == 1) return x * weights[0];
  Shape shape(x.shape().size(), 1);
  if (shape.empty() || x.shape()[class_axis(x)] != std::ssize(weights)) {
    throw InvalidArgument(fmt::format("{} has {} values, but needs one for each class of {}", name,
                                      weights.size(), to_string(x.shape())));
  }
  shape[class_axis(x)] = std::ssize(weights);
  return x * Tensor::from(shape, weights, x.device()).to(x.dtype());
}

/// In the shape and type of `y`. Broadcasting [N] against [N, 1] would quietly compare all pairs.
Tensor matching(const Tensor& target, const Tensor& y) {
  const auto long_extents = [](Shape shape) { return std::erase(shape, 1), shape; };
  if (long_extents(target.shape()) != long_extents(y.shape())) {
    throw InvalidArgument(fmt::format("the target is {}, but must have the output's shape {}",
                                      to_string(target.shape()), to_string(y.shape())));
  }
  return target.reshape(y.shape()).to(y.dtype());
}

Tensor difference(const Tensor& y, const Tensor& target) {
  const Tensor wide = widened(y);
  return wide - matching(target, wide);
}

/// The loss of each element, with the class axis kept, and what their mean is divided by.
struct Terms {
  Tensor losses;
  /// Undefined if each element counts once.
  Tensor divisor{};
};

Terms with_probabilities(const CrossEntropy& own, const Tensor& logits, Tensor target) {
  const int axis = class_axis(logits);
  if (const double smoothing = own.label_smoothing; smoothing > 0)
    target = target * (1 - smoothing) + smoothing / static_cast<double>(logits.shape()[axis]);
  return {weighted(log_softmax(logits, axis) * -target, own.weight, "weight").sum(axis, keep_axes)};
}

Terms with_labels(const CrossEntropy& own, const Tensor& logits, const Tensor& labels) {
  const int axis = class_axis(logits);
  const int64_t classes = logits.shape()[axis];
  const Tensor counts = labels != own.ignore_index;
  at_place(std::make_shared<const Place>(Place{"cross-entropy's labels"}),
           [&] { require_indices(where(counts, labels, 0), 0, classes - 1); });

  // Selecting, unlike multiplying by 0, also keeps an ignored row's infinities out of gradients.
  const Tensor terms = weighted(-log_softmax(where(counts, logits, 0), axis), own.weight, "weight");
  Shape strides(logits.shape().size(), 0);
  strides[axis] = 1;
  const Tensor is_label = positions_in(logits, strides) == labels;
  Tensor chosen = where(is_label, terms, 0);
  if (const double smoothing = own.label_smoothing; smoothing > 0)
    chosen = chosen * (1 - smoothing) + terms * (smoothing / static_cast<double>(classes));

  const Tensor shares = own.weight.empty() ? counts : is_label & counts;
  const Tensor total = weighted(shares.to(logits.dtype()), own.weight, "weight").sum();
  return {where(counts, chosen.sum(axis, keep_axes), 0), total};
}

}  // namespace

Tensor sum_over_ranks(const Tensor& x) {
  const BatchShare* share = BatchShare::current();
  if (share == nullptr || x.shape().elements() == 0) return x;
  const DType wide = is_floating(x.dtype()) ? at_least_f32(x.dtype()) : DType::f64;
  return share->sum({x.to(wide)})[0].to(x.dtype());
}

Fields CrossEntropy::fields() {
  return {weights_field("weight", weight, "A factor for each class."),
          {.key = "ignore_index", .member = &ignore_index, .about = "A label that does not count."},
          probability_field("label_smoothing", label_smoothing,
                            "The share of each target that is spread over all classes.")};
}

Tensor CrossEntropy::operator()(const Tensor& logits, const Tensor& target) const {
  check();
  const Tensor x = widened(logits);
  const int axis = class_axis(x);
  if (x.shape().empty() || x.shape()[axis] == 0)
    throw InvalidArgument("cross-entropy takes logits [N, C, ...], not " + to_string(x.shape()));
  Shape kept = x.shape();
  kept[axis] = 1;
  Shape dropped = kept;
  dropped.erase(dropped.begin() + axis);

  const bool is_soft = is_floating(target.dtype());
  if (is_soft ? target.shape() != x.shape() : target.shape() != dropped && target.shape() != kept) {
    throw InvalidArgument(fmt::format(
        "for logits {0}, cross-entropy takes integer labels {1} or floating-point probabilities "
        "{0}, but the target is {2}{3}",
        to_string(x.shape()), to_string(dropped), to_string(target.dtype()),
        to_string(target.shape())));
  }
  const Terms terms = is_soft ? with_probabilities(*this, x, target.to(x.dtype()))
                              : with_labels(*this, x, target.reshape(kept).to(DType::i64));
  if (reduction == Reduce::none) return terms.losses.reshape(dropped);
  if (reduction == Reduce::sum || !terms.divisor.defined()) return reduced(terms.losses, reduction);
  const Tensors sums = whole_sums(terms.losses, terms.divisor);
  return sums[0] / where(sums[1] == 0, 1, sums[1]);
}

Fields BCEWithLogits::fields() {
  return {weights_field("weight", weight, "A factor for each class."),
          weights_field("pos_weight", pos_weight, "A factor on each class's positive examples.")};
}

Tensor BCEWithLogits::operator()(const Tensor& logits, const Tensor& target) const {
  check();
  const Tensor x = widened(logits);
  const Tensor p = matching(target, x);
  // -log(sigmoid(x)) and -log(1 - sigmoid(x)) share this part, and neither overflows.
  const Tensor shared = log1p(exp(-abs(x)));
  const Tensor losses = weighted(p, pos_weight, "pos_weight") * (shared + maximum(-x, 0)) +
                        (1 - p) * (shared + maximum(x, 0));
  return reduced(weighted(losses, weight, "weight"), reduction);
}

Tensor MSE::operator()(const Tensor& y, const Tensor& target) const {
  return reduced(pow(difference(y, target), 2), reduction);
}

Tensor L1::operator()(const Tensor& y, const Tensor& target) const {
  return reduced(abs(difference(y, target)), reduction);
}

Fields Huber::fields() {
  return {{.key = "delta",
           .member = &delta,
           .about = "The error beyond which the loss grows linearly.",
           .least = 0}};
}

Tensor Huber::operator()(const Tensor& y, const Tensor& target) const {
  check();
  const Tensor size = abs(difference(y, target));
  return reduced(where(size < delta, size * size * 0.5, (size - 0.5 * delta) * delta), reduction);
}

}  // namespace tarn::nn
