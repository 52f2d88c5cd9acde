#include "cli/train/options.hpp"

#include <algorithm>

#include "nn/src/config/read_fields.hpp"
#include "nn/src/model_file/recipe.hpp"

namespace tarn::cli {
namespace {

/// Another kind of optimiser, with those of the recipe's settings that it has too.
nn::OptimizerConfig switched(const nn::OptimizerConfig& from, const std::string& name) {
  nn::OptimizerConfig to = nn::optimizer_named(name);
  const nn::Fields fields = std::visit([](auto& config) { return config.fields(); }, to);
  Json shared = Json::object();
  for (const nn::Setting& setting : std::visit([](auto& own) { return own.settings(); }, from)) {
    if (!setting.is_default && std::ranges::count(fields, setting.key, &nn::Field::key) > 0)
      shared[setting.key] = parse_json(setting.json);
  }
  nn::read_fields(shared, fields, {});
  return to;
}

double& momentum_of(nn::SGDConfig& sgd) { return sgd.momentum; }
double& momentum_of(auto& adam) { return adam.betas[0]; }

}  // namespace

nn::Recipe recipe_for(const nn::ModelFile& file, const TrainOptions& flags, int ranks) {
  nn::Recipe recipe = file.training.value_or(nn::Recipe());
  const auto take = [](auto& member, const auto& flag) {
    if (flag) member = *flag;
  };
  take(recipe.epochs, flags.epochs);
  for (const nn::DeclaredInput& input : file.model->declared_inputs()) {
    if (input.shape && !input.shape->empty() && input.shape->front() > 0)
      recipe.batch = checked_mul(input.shape->front(), ranks);
  }
  take(recipe.batch, flags.batch);
  for (const std::string& path : flags.frozen)
    recipe.groups.push_back({.match = path, .frozen = true});
  take(recipe.seed, flags.seed);
  take(recipe.accumulate, flags.accumulate);
  if (flags.clip_norm) recipe.clip_norm = flags.clip_norm;
  recipe.shuffle &= !flags.no_shuffle;
  recipe.drop_last |= flags.drop_last;
  if (!flags.optimizer.empty()) recipe.optimizer = switched(recipe.optimizer, flags.optimizer);
  std::visit(
      [&](auto& config) {
        take(config.lr, flags.lr);
        take(config.weight_decay, flags.weight_decay);
        take(momentum_of(config), flags.momentum);
      },
      recipe.optimizer);
  // The schedule would otherwise replace the momentum that was asked for.
  if (auto* cycle = std::get_if<nn::OneCycleLRConfig>(&recipe.schedule); cycle && flags.momentum)
    cycle->cycle_momentum = false;
  recipe.check();
  return recipe;
}

}  // namespace tarn::cli
