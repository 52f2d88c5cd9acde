#include "nn/src/model_file/recipe.hpp"

#include <fmt/ranges.h>

#include "core/src/text.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/config/read_fields.hpp"
#include "nn/src/data/augmentation.hpp"
#include "nn/src/train/update_rule.hpp"

namespace tarn::nn {
namespace {

/// More than any run needs, and small enough for products of them not to overflow.
constexpr double largest_count = 0x1p31;

Field positive_field(std::string_view key, int64_t& count, std::string_view about) {
  return {.key = key, .member = &count, .about = about, .least = 1, .most = largest_count};
}

void read_object(const Json& object, const Fields& fields, Keys others = {}) {
  if (!object.is_object()) throw InvalidArgument(shown(object) + " is not an object");
  read_fields(object, fields, std::move(others));
}

template <class Variant>
Variant named(const std::string& name) {
  Keys known;
  for (const Variant& each : alternatives<Variant>()) {
    known.push_back(std::visit([](const auto& config) { return config.type(); }, each));
    if (lower_case(known.back()) == lower_case(name)) return each;
  }
  throw InvalidArgument(
      (name.empty() ? R"("type" is missing)" : "unknown type " + in_quotes(name)) +
      suggestion(name, known));
}

/// From an object with a `type`, or from that name alone.
template <class... Configs>
void read(const Json& value, std::variant<Configs...>& choice) {
  const Json object = value.is_object() ? value : Json{{"type", value}};
  choice = named<std::variant<Configs...>>(type_name(object.value("type", Json()), ""));
  std::visit([&](auto& config) { read_object(object, config.fields(), {"type"}); }, choice);
}

void read(const Json& list, std::vector<ParameterGroup>& groups) {
  if (!list.is_array()) throw InvalidArgument(shown(list) + " is not a list");
  for (const Json& object : list) read_object(object, groups.emplace_back().fields());
}

void read(const Json& object, Augmentation& augmentation) {
  read_object(object, augmentation.fields());
}

}  // namespace

Fields Recipe::fields() {
  return {positive_field("epochs", epochs, "How often to go through the data."),
          positive_field("batch", batch, "The samples in one step."),
          {.key = "shuffle", .member = &shuffle, .about = "Takes a new order in each epoch."},
          {.key = "drop_last", .member = &drop_last, .about = "Leaves out a short last batch."},
          {.key = "seed", .member = &seed, .about = "Of everything that is random.", .least = 0},
          positive_field("accumulate", accumulate, "The steps that make one update."),
          {.key = "clip_norm",
           .member = &clip_norm,
           .about = "The largest norm of all gradients together.",
           .least = std::numeric_limits<double>::min()}};
}

void Recipe::check() const {
  check_fields(Recipe(*this).fields());
  std::visit([](const auto& config) { config.check(); }, loss);
  nn::check(optimizer, schedule);
  for (const ParameterGroup& group : groups) group.check();
  nn::check(augmentation);
}

LoaderOptions Recipe::loader_options() const {
  return {batch, shuffle, drop_last, static_cast<std::uint64_t>(seed)};
}

TrainerOptions Recipe::trainer_options(int64_t batches_per_epoch) const {
  check();
  return {.updates = UpdateOptions{schedule, epochs, ceil_div(batches_per_epoch, accumulate),
                                   clip_norm, groups},
          .accumulate = accumulate,
          .seed = static_cast<std::uint64_t>(seed)};
}

Loss Recipe::loss_function() const {
  return [config = loss](const Tensors& outputs, const Tensors& targets) {
    if (targets.empty() || targets.size() > outputs.size())
      throw InvalidArgument(fmt::format("the model's outputs number {}, but the targets {}",
                                        outputs.size(), targets.size()));
    Tensor total;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Tensor term = std::visit(
          [&](const auto& function) { return function(outputs[i], targets[i]); }, config);
      total = i == 0 ? term : total + term;
    }
    return total;
  };
}

OptimizerConfig optimizer_named(const std::string& name) { return named<OptimizerConfig>(name); }

Recipe read_recipe(const Json& object) {
  Recipe recipe;
  read_object(object, recipe.fields(), {"loss", "optimizer", "schedule", "groups", "augmentation"});
  const auto read_part = [&](const char* key, auto& member) {
    if (const Json value = object.value(key, Json()); !value.is_null())
      at_place(key, [&] { read(value, member); });
  };
  read_part("loss", recipe.loss);
  read_part("optimizer", recipe.optimizer);
  read_part("schedule", recipe.schedule);
  read_part("groups", recipe.groups);
  read_part("augmentation", recipe.augmentation);
  recipe.check();
  return recipe;
}

std::string recipe_json(const Recipe& recipe) {
  recipe.check();
  std::vector<std::string> groups;
  groups.reserve(recipe.groups.size());
  for (const ParameterGroup& group : recipe.groups)
    groups.push_back(described("", group.settings()));
  return fmt::format(
      R"({{{},
    "loss": {}, "optimizer": {}, "schedule": {},
    "groups": [{}], "augmentation": {}}})",
      json_members(detail::settings(Recipe(recipe).fields(), Recipe().fields()), ", "),
      described(recipe.loss), described(recipe.optimizer), described(recipe.schedule),
      fmt::join(groups, ", "), described("", recipe.augmentation.settings()));
}

}  // namespace tarn::nn
