#include <fmt/format.h>

#include <cmath>

#include "nn/src/train/trainer_parts.hpp"
#include "nn/src/train/whole_batch.hpp"

namespace tarn::nn {
namespace {

/// Tells a trainer's programs apart.
enum Purpose : std::uint8_t { learning, updating, evaluating };

/// An overflow at a smaller scale is not the scale's fault.
constexpr double least_loss_scale = 0x1p-14;

std::vector<InPlace::Slot> slots_for(const StepGraphs& graphs, const Device& device) {
  // A GPU's 16-bit convolutions take their weights in this layout.
  const bool packs_channels = !device.backend().is_host() && size_of(graphs.dtype) == 2;
  std::vector<InPlace::Slot> slots;
  for (const auto& [path, parameter] : graphs.model.parameters()) {
    TensorType type{parameter->value.shape(), at_least_f32(graphs.dtype)};
    if (packs_channels && type.shape.rank() >= 4) type.format = MemoryFormat::channels_last;
    slots.push_back({path, type, !graphs.rule.parameters()[slots.size()].is_frozen});
  }
  return slots;
}

Batch split_like(const Batch& batch, Tensors all) {
  Tensors inputs = take_first(all, batch.inputs.size());
  return {std::move(inputs), std::move(all)};
}

Tensors as_list(const StepGraphs::Results& results) {
  return joined({{results.loss, results.norm}, results.outputs});
}

StepGraphs::Results from_list(const Tensors& list) {
  return {list[0], list[1], {list.begin() + 2, list.end()}};
}

double number_in(const Tensor& scalar) { return scalar.to_vector<double>()[0]; }

}  // namespace

Trainer::Parts::Parts(Module& trained, Loss loss, const OptimizerConfig& optimizer,
                      const Device& device, const TrainerOptions& given)
    : model(trained),
      options(given),
      watched_loss(model, std::move(loss)),
      graphs{model,
             watched_loss.function(),
             UpdateRule(model, optimizer, options.updates),
             options.dtype.value_or(type_of_weights(model)),
             options.accumulate > 1,
             options.bucket_bytes},
      in_place(model, device, slots_for(graphs, device), options.compile, options.ranks) {
  if (!graphs.loss) throw InvalidArgument("a trainer needs a loss");
  if (!is_floating(graphs.dtype))
    throw InvalidArgument(fmt::format("a model cannot train in {}", to_string(graphs.dtype)));
  if (options.accumulate < 1) throw InvalidArgument("accumulate must be at least 1");
  if (options.bucket_bytes < 1) throw InvalidArgument("bucket_bytes must be at least 1");
  detail::Whereabouts::require_registered(model);
}

void Trainer::Parts::start() {
  if (in_place.state.empty()) in_place.state = graphs.first_state(in_place.placeholders());
}

void Trainer::Parts::check_norm(const Tensor& norm) {
  if (!norm.defined() || std::isfinite(number_in(norm))) return;
  if (!graphs.scales_loss() ||
      number_in(in_place.state.at(StepGraphs::scale_name)) < least_loss_scale)
    throw Diverged(fmt::format("the gradients of update {} are not finite", counts.updates + 1));
  ++skipped_updates;
}

std::pair<StepGraphs::Results, int64_t> Trainer::Parts::run(const StepFunction& function,
                                                            int64_t purpose, const Batch& batch,
                                                            const Tensors& further) {
  Tensors results;
  int64_t samples = 0;
  options.ranks.together([&] {
    follow_first_weights();
    const Division division(batch, options, in_place.device());
    const Tensors sizes = division.inputs();
    const auto on_lists = [&](Carried& carried, Tensors given) {
      const Tensors traced_further = take_first(given, further.size());
      const Tensors traced_sizes = take_first(given, sizes.size());
      return division.traced(traced_sizes, split_like(batch, given), [&](const Batch& share) {
        return as_list(function(carried, share, traced_further));
      });
    };
    std::vector<int64_t> words = division.words();
    words.insert(words.begin(), {purpose, std::ssize(batch.inputs)});
    const auto program = [&] {
      return in_place.run(on_lists, joined({further, sizes, batch.inputs, batch.targets}), words);
    };
    results = purpose == learning ? watched_loss.run(program) : program();
    samples = division.total();
  });
  return {from_list(results), samples};
}

Trainer::Trainer(ChangingModel model, Loss loss, const OptimizerConfig& optimizer,
                 const Device& device, const TrainerOptions& options)
    : parts_(std::make_unique<Parts>(model.model, std::move(loss), optimizer, device, options)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Trainer::Parts& Trainer::parts() const {
  if (parts_ == nullptr) throw InvalidArgument("this trainer was moved from");
  return *parts_;
}

StepResult Trainer::step(const Batch& batch) {
  Parts& own = parts();
  TrainingCounts& counts = own.counts;
  const Device& device = own.in_place.device();
  if (batch.size() == 0 && own.options.ranks.group() == nullptr)
    throw InvalidArgument("the batch is empty");
  own.start();
  const Tensor key = key_of({own.options.seed, static_cast<std::uint64_t>(counts.steps)}, device);
  const Tensors rates = own.graphs.rule.scheduled(counts.updates, device);
  const auto learn = [&](Carried& carried, const Batch& share, const Tensors& given) {
    return own.graphs.learn(carried, share, given[0], {given.begin() + 1, given.end()});
  };
  auto [results, samples] = own.run(learn, learning, batch, joined({{key}, rates}));

  const double loss = number_in(results.loss);
  if (!std::isfinite(loss)) {
    throw Diverged(fmt::format(
        "the loss of step {} is {}; look for such values in the data, or lower the learning rate",
        counts.steps + 1, std::isnan(loss) ? "NaN" : "infinite"));
  }
  own.check_norm(results.norm);
  ++counts.steps;
  if (own.graphs.accumulates) {
    counts.summed_samples += samples;
    if (++counts.summed_steps >= own.options.accumulate) finish_accumulation();
  } else {
    ++counts.updates;
  }
  return {loss, std::move(results.outputs)};
}

void Trainer::finish_accumulation() {
  Parts& own = parts();
  TrainingCounts& counts = own.counts;
  if (counts.summed_steps == 0) return;
  const Device& device = own.in_place.device();
  const Tensor samples = Tensor::full({{}, at_least_f32(own.graphs.dtype)},
                                      static_cast<double>(counts.summed_samples), device);
  const auto update = [&](Carried& carried, const Tensors& given) {
    return as_list(
        own.graphs.update_from_sums(carried, given[0], {given.begin() + 1, given.end()}));
  };
  const StepGraphs::Results results = from_list(own.in_place.run(
      update, joined({{samples}, own.graphs.rule.scheduled(counts.updates, device)}), {updating}));
  counts.summed_steps = counts.summed_samples = 0;
  own.check_norm(results.norm);
  ++counts.updates;
}

StepResult Trainer::evaluate(const Batch& batch) {
  Parts& own = parts();
  const auto evaluate = [&](Carried& carried, const Batch& share, const Tensors&) {
    return own.graphs.evaluate(carried, share);
  };
  StepGraphs::Results results = own.run(evaluate, evaluating, batch, {}).first;
  return {number_in(results.loss), std::move(results.outputs)};
}

int64_t Trainer::steps() const { return parts().counts.steps; }
int64_t Trainer::skipped_updates() const { return parts().skipped_updates; }
double Trainer::learning_rate() const {
  return parts().graphs.rule.rates(parts().counts.updates).lr;
}
int64_t Trainer::workspace_bytes() const { return parts().in_place.programs().arena_bytes(); }

}  // namespace tarn::nn
