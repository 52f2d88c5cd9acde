#include "nn/src/modules/bindings.hpp"

#include <algorithm>
#include <utility>

#include "core/src/scramble.hpp"
#include "core/src/text.hpp"
#include "nn/src/modules/batch_share.hpp"
#include "nn/src/modules/display.hpp"
#include "nn/src/modules/running.hpp"
#include "tarn/autodiff.hpp"

namespace tarn::nn {
namespace {

constinit thread_local Bindings* innermost = nullptr;

}  // namespace

Bindings::Bindings(const Parameters& parameters, const Tensors& values, Tensor key)
    : key_(std::move(key)), outer_(innermost) {
  for (std::size_t i = 0; i < parameters.size(); ++i) values_[parameters[i].second] = values[i];
  innermost = this;
}

Bindings::~Bindings() { innermost = outer_; }

const Tensor& Bindings::value_of(const Parameter& parameter) {
  if (innermost == nullptr) return parameter.value;
  const auto found = innermost->values_.find(&parameter);
  return found != innermost->values_.end() ? found->second : parameter.value;
}

void Bindings::update(const Parameter& parameter, const Tensor& value) {
  if (innermost != nullptr && innermost->frozen_.contains(&parameter)) return;
  if (!is_training() || parameter.learned)
    throw InvalidArgument("only a parameter that is not learned is updated, and only in training");
  const Tensor& old = value_of(parameter);
  innermost->values_[&parameter] = stop_gradient(value).reshape(old.shape()).to(old.dtype());
}

bool Bindings::is_training() {
  if (innermost == nullptr || !innermost->key_.defined()) return false;
  const Module* layer = Running::innermost_module();
  if (innermost->frozen_.empty() || layer == nullptr || !layer->children().empty()) return true;
  return std::ranges::none_of(layer->parameters(), [](const auto& named) {
    return innermost->frozen_.contains(named.second);
  });
}

Tensor Bindings::next_key(int64_t draws) {
  Tensor key = innermost->key_ + static_cast<int64_t>(scramble(++innermost->keys_));
  const BatchShare* share = BatchShare::current();
  // The key of inner bindings came from here, so it has been moved already.
  if (share == nullptr || innermost->outer_ != nullptr) return key;
  const std::uint64_t per_sample = ceil_div(draws, share->facts.samples);
  return key + share->facts.before * static_cast<int64_t>(per_sample * position_step);
}

Tensors Bindings::statistics(const Parameters& parameters) const {
  Tensors all;
  for (const auto& [path, parameter] : parameters) {
    if (!parameter->learned) all.push_back(values_.at(parameter));
  }
  return all;
}

bool is_training() { return Bindings::is_training(); }

DType type_of_weights(const Module& model) {
  DType dtype = DType::f32;
  for (const auto& [path, parameter] : model.parameters()) {
    dtype = parameter->value.dtype();
    if (!parameter->at_least_f32) break;
  }
  return dtype;
}

Tensors current_values(const Parameters& parameters, const Training* training) {
  Tensors values;
  for (const auto& [path, parameter] : parameters) {
    const Tensor& own = Bindings::value_of(*parameter);
    if (parameter->value.is_placeholder())
      throw InvalidArgument(printable(path) + ": " + std::string(no_weights));
    const bool is_updated =
        training != nullptr && !parameter->learned && training->statistics.contains(path);
    values.push_back(is_updated ? training->statistics.at(path) : own);
  }
  return values;
}

Tensor key_of(const Training& training, const Device& device) {
  // With 53 bits it is exact as a double, so the device fills it in without waiting for a copy.
  const std::uint64_t key = scramble(scramble(training.seed + 1) + training.step) >> 11;
  return Tensor::full({{}, DType::i64}, static_cast<double>(key), device);
}

void advance(Training& training, const Parameters& parameters, const Tensors& statistics) {
  auto next = statistics.begin();
  for (const auto& [path, parameter] : parameters) {
    if (!parameter->learned) training.statistics[path] = *next++;
  }
  ++training.step;
}

}  // namespace tarn::nn
