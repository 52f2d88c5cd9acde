#include "nn/src/config/fields.hpp"
#include "tarn/nn/optimizers.hpp"

namespace tarn::nn {
namespace {

Field lr_field(double& lr) {
  return {.key = "lr", .member = &lr, .about = "The learning rate.", .least = 0};
}

Field decay_field(double& decay) {
  return {.key = "weight_decay", .member = &decay, .about = "Pulls weights towards 0.", .least = 0};
}

Fields adam_fields(auto& config) {
  return {lr_field(config.lr),
          {.key = "betas",
           .member = &config.betas,
           .about = "How slowly the means of the gradient and of its square move.",
           .least = 0,
           .most = 1},
          {.key = "eps", .member = &config.eps, .about = "Is added to the divisor.", .least = 0},
          decay_field(config.weight_decay)};
}

}  // namespace

Fields SGDConfig::fields() {
  return {lr_field(lr),
          probability_field("momentum", momentum, "How much velocity is kept."),
          probability_field("dampening", dampening, "How much of a gradient the velocity misses."),
          decay_field(weight_decay),
          {.key = "nesterov", .member = &nesterov, .about = "Uses Nesterov's momentum."}};
}

Fields AdamConfig::fields() { return adam_fields(*this); }
Fields AdamWConfig::fields() { return adam_fields(*this); }

Fields ParameterGroup::fields() {
  return {{.key = "match",
           .member = &match,
           .about = "The path of a parameter or of a layer, in which `*` stands for any text."},
          {.key = "only",
           .member = &only,
           .about = "Narrows the match to parameters of one kind.",
           .presence = Field::when_set,
           .choices = {"all", "norms", "biases", "norms_and_biases"}},
          {.key = "frozen",
           .member = &frozen,
           .about = "Keeps these parameters and running statistics as they are.",
           .presence = Field::when_set},
          {.key = "lr_factor",
           .member = &lr_factor,
           .about = "A factor on their learning rate.",
           .presence = Field::when_set,
           .least = 0},
          {.key = "weight_decay",
           .member = &weight_decay,
           .about = "Replaces the optimiser's.",
           .presence = Field::when_set,
           .least = 0}};
}

}  // namespace tarn::nn
