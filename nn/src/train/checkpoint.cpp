// What a Trainer saves, and what it checks before it resumes.

#include <fmt/ranges.h>

#include <cmath>

#include "core/src/files/file.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/fingerprint.hpp"
#include "nn/src/train/trainer_parts.hpp"
#include "nn/src/weights/mismatch.hpp"
#include "tarn/math.hpp"
#include "tarn/nn/weights.hpp"

namespace tarn::nn {
namespace {

void add_layers(const Module& module, Fingerprint& fingerprint) {
  fingerprint.add(described(module.type(), module.settings()));
  for (const AnyModule& child : module.children()) add_layers(*child, fingerprint);
}

/// A line for each of `now` that was different then.
std::string differences(const Metadata& then, const Metadata& now) {
  std::string lines;
  for (const auto& [key, text] : now) {
    const auto found = then.find(key);
    if (found != then.end() && found->second == text) continue;
    lines +=
        fmt::format("\n  {}: it was {}, and is now {}", printable(key),
                    found == then.end() ? "not given" : printable(found->second), printable(text));
  }
  return lines;
}

/// A step with a finite loss can still have had gradients that were not.
void require_finite(const NamedTensors& weights, const UpdateRule& rule, int64_t steps) {
  for (const Treatment& own : rule.parameters()) {
    const Tensor values = weights.at(own.path).to(Device());
    if (own.is_frozen || values.shape().elements() == 0) continue;
    // A parameter that is not learned may be a mask, with -inf in it.
    const double largest = (own.is_learned ? abs(values) : values).max().to_vector<double>()[0];
    if (std::isnan(largest) || largest == INFINITY)
      throw Diverged(fmt::format("{} is not finite after step {}", in_quotes(own.path), steps));
  }
}

}  // namespace

Metadata Trainer::Parts::settings() const {
  const UpdateOptions& updates = options.updates;
  Fingerprint layers;
  add_layers(graphs.model, layers);
  std::vector<std::string> groups;
  groups.reserve(updates.groups.size());
  for (const ParameterGroup& group : updates.groups)
    groups.push_back(described("", group.settings()));
  return {{"model", "layers " + layers.text()},
          {"optimizer", described(graphs.rule.config())},
          {"schedule", described(updates.schedule)},
          // A run may be made longer, unless that would change the rates that it has had.
          {"epochs", needs_length(updates.schedule) ? std::to_string(updates.epochs) : "any"},
          {"updates_per_epoch", std::to_string(updates.updates_per_epoch)},
          {"clip_norm", updates.clip_norm ? fmt::to_string(*updates.clip_norm) : "none"},
          {"groups", fmt::format("[{}]", fmt::join(groups, ", "))},
          {"accumulate", std::to_string(options.accumulate)},
          {"dtype", std::string(to_string(graphs.dtype))},
          {"seed", std::to_string(options.seed)}};
}

void Trainer::save_checkpoint(const std::filesystem::path& path, const Notes& notes) const {
  Parts& own = parts();
  if (!own.options.ranks.is_first()) return;
  own.start();
  const CheckpointFile file{weights(own.model),
                            own.in_place.state,
                            own.counts,
                            own.settings(),
                            own.in_place.programs().choices(),
                            notes};
  require_finite(file.weights, own.graphs.rule, own.counts.steps);
  file.save(path);
}

Trainer::Notes Trainer::Parts::read_checkpoint(const std::filesystem::path& path,
                                               const Notes& expected) {
  CheckpointFile file = CheckpointFile::load(path);
  const Tensors like = in_place.placeholders();
  NamedTensors kept;
  for (std::size_t i = 0; i < like.size(); ++i) kept[graphs.rule.parameters()[i].path] = like[i];

  NamedTensors state = in_file(path, [&] {
    const std::string changes =
        differences(file.notes, expected) + differences(file.settings, settings());
    if (!changes.empty())
      throw InvalidArgument("the checkpoint is of another run:" + changes +
                            "\nA new run can start from it if you give it as weights.");
    if (const Mismatch mismatch(kept, file.weights); mismatch.count() > 0)
      throw InvalidArgument(mismatch.report());
    return in_place.copied(file.state, graphs.state_like(like));
  });
  // Not by set_weights, which would round them to the type that the model happens to have.
  model.each_parameter([&](const std::string& name, Parameter& parameter) {
    parameter.value = file.weights.at(name);
  });
  in_place.adopt_parameters();
  in_place.state = std::move(state);
  counts = file.counts;
  in_place.programs().set_choices(std::move(file.choices));
  return std::move(file.notes);
}

Trainer::Notes Trainer::load_checkpoint(const std::filesystem::path& path, const Notes& expected) {
  Parts& own = parts();
  const Ranks& ranks = own.options.ranks;
  Notes notes;
  ranks.together([&] {
    if (ranks.is_first()) notes = own.read_checkpoint(path, expected);
    own.follow_first_checkpoint(notes);
  });
  return notes;
}

}  // namespace tarn::nn
