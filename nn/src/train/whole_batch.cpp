#include "nn/src/train/whole_batch.hpp"

#include <algorithm>
#include <cmath>

#include "core/src/graph/stateful_programs.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/ranks/group.hpp"
#include "tarn/math.hpp"

namespace tarn::nn {
namespace {

/// The first layers' gradients come last, when no work is left to hide their sum behind. So their
/// bucket is this many times smaller.
constexpr int64_t last_bucket_divisor = 25;

/// Zeros like `tensor`, but for their number of samples.
Tensor traced_zeros(const Tensor& tensor, int64_t samples) {
  Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  shape[0] = samples;
  return Trace::active()->constant(Tensor::zeros({}, Device(), tensor.dtype()).broadcast_to(shape),
                                   tensor.dtype());
}

/// Sums the gradients at the positions in one message, each laid out like its parameter.
void sum_bucket(const BatchShare& share, Tensors& gradients, const Tensors& parameters,
                const std::vector<std::size_t>& positions) {
  if (positions.empty()) return;
  Tensors chosen;
  std::vector<TensorType> types;
  for (const std::size_t i : positions) {
    chosen.push_back(gradients[i].to(parameters[i].dtype()));
    types.push_back(parameters[i].type());
  }
  const Tensors sums = share.sum(chosen, types);
  for (std::size_t k = 0; k < positions.size(); ++k) gradients[positions[k]] = sums[k];
}

}  // namespace

Division::Division(const Batch& share, const TrainerOptions& options, const Device& device)
    : options_(options), device_(device), own_(share.size()), total_(own_), traced_samples_(own_) {
  RankGroup* group = options.ranks.group();
  if (group == nullptr) return;
  const auto shares = group->meet(RankGroup::Topic::batch, {own_});
  total_ = 0;
  for (int rank = 0; rank < group->count(); ++rank) {
    if (rank == group->rank()) before_ = total_;
    total_ += shares[rank][0];
    if (own_ == 0) traced_samples_ = std::max(traced_samples_, shares[rank][0]);
  }
  if (total_ == 0) throw InvalidArgument("the batch is empty on every rank");
}

Tensors Division::inputs() const {
  if (options_.ranks.group() == nullptr) return {};
  return {Tensor::full({{}, DType::i64}, static_cast<double>(before_), device_),
          Tensor::full({{}, DType::i64}, static_cast<double>(total_), device_)};
}

std::vector<int64_t> Division::words() const {
  return {traced_samples_, before_ == 0 ? 1 : 0, total_ == 1 ? 1 : 0};
}

Tensors Division::traced(const Tensors& inputs, Batch batch,
                         const std::function<Tensors(const Batch&)>& function) const {
  const Ranks& ranks = options_.ranks;
  if (ranks.group() == nullptr) return function(batch);
  const BatchShare share({.ranks = ranks,
                          .link = &ranks.group()->link(device_, ranks),
                          .samples = traced_samples_,
                          .is_empty = own_ == 0,
                          .is_first = before_ == 0,
                          .is_one_sample = total_ == 1,
                          .syncs_batch_norm = options_.sync_batch_norm,
                          .before = inputs[0],
                          .total = inputs[1]});
  if (own_ > 0) return function(batch);
  for (Tensors* tensors : {&batch.inputs, &batch.targets}) {
    for (Tensor& tensor : *tensors) {
      if (tensor.defined() && !tensor.shape().empty() && tensor.shape()[0] == 0)
        tensor = traced_zeros(tensor, traced_samples_);
    }
  }
  return function(batch);
}

Tensor weight_of(const BatchShare& share) {
  return share.facts.samples / share.facts.total.to(DType::f64);
}

Tensor whole_loss(const BatchShare& share, const Tensor& loss) {
  const Tensor part = where(indices_are_valid(), loss.to(DType::f64) * weight_of(share), NAN);
  // Checking the indices of stand-ins would keep the model that makes them in the graph.
  if (share.facts.is_empty) Trace::active()->graph.checks.clear();
  return share.sum({part})[0];
}

void sum_gradients(const BatchShare& share, Tensors& gradients, const Tensors& parameters,
                   int64_t bucket_bytes) {
  std::vector<std::vector<std::size_t>> buckets(1);
  int64_t room = bucket_bytes / last_bucket_divisor;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const int64_t bytes = parameters[i].type().bytes();
    if (!gradients[i].defined() || bytes == 0) continue;
    if (bytes > room && !buckets.back().empty()) {
      buckets.emplace_back();
      room = bucket_bytes;
    }
    buckets.back().push_back(i);
    room -= bytes;
  }
  for (; !buckets.empty(); buckets.pop_back())
    sum_bucket(share, gradients, parameters, buckets.back());
}

void take_from_first(const BatchShare& share, Tensors& statistics) {
  const auto has_values = [](const Tensor& x) { return x.defined() && x.shape().elements() > 0; };
  Tensors own;
  std::ranges::copy_if(statistics, std::back_inserter(own), has_values);
  if (own.empty()) return;
  const Tensors first = share.from_first(own);
  auto next = first.begin();
  for (Tensor& statistic : statistics) {
    if (has_values(statistic)) statistic = *next++;
  }
}

Tensors own_outputs(const BatchShare& share, Tensors outputs) {
  for (Tensor& output : outputs) {
    if (share.facts.is_empty && output.defined()) output = traced_zeros(output, 0);
  }
  return outputs;
}

}  // namespace tarn::nn
