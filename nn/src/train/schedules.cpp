#include "nn/src/train/schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/src/config/fields.hpp"

namespace tarn::nn {
namespace {

Field warmup_field(int64_t& steps) {
  return {.key = "warmup_steps",
          .member = &steps,
          .about = "The updates over which the rate rises to `lr`.",
          .least = 0};
}

Field divisor_field(std::string_view key, double& divisor, std::string_view about) {
  return {.key = key, .member = &divisor, .about = about, .least = 1};
}

/// Where a run stands, in updates.
struct Position {
  double update;
  double per_epoch;
  double total;
};

double warmed(double lr, int64_t warmup_steps, const Position& at) {
  return lr * std::min(1.0, (at.update + 1) / std::max(1.0, static_cast<double>(warmup_steps)));
}

/// Half a cosine between two values, `done` steps into its `length`.
double annealed(double from, double to, double done, double length) {
  const double part = length > 0 ? std::clamp(done / length, 0.0, 1.0) : 1;
  return to + (from - to) / 2 * (std::cos(std::numbers::pi * part) + 1);
}

Rates rates_of(const ConstantLRConfig& config, const Rates& own, const Position& at) {
  return {warmed(own.lr, config.warmup_steps, at), own.momentum};
}

Rates rates_of(const CosineLRConfig& config, const Rates& own, const Position& at) {
  const auto start = static_cast<double>(config.warmup_steps);
  return {at.update < start ? warmed(own.lr, config.warmup_steps, at)
                            : annealed(own.lr, config.eta_min, at.update - start, at.total - start),
          own.momentum};
}

Rates rates_of(const StepLRConfig& config, const Rates& own, const Position& at) {
  const double drops =
      std::floor(at.update / (at.per_epoch * static_cast<double>(config.step_size)));
  return {warmed(own.lr, config.warmup_steps, at) * std::pow(config.gamma, drops), own.momentum};
}

Rates rates_of(const OneCycleLRConfig& config, const Rates& own, const Position& at) {
  const double peak = config.pct_start * at.total - 1;
  const auto cycled = [&](double first, double middle, double last) {
    return at.update <= peak ? annealed(first, middle, at.update, peak)
                             : annealed(middle, last, at.update - peak, at.total - 1 - peak);
  };
  const double first = own.lr / config.div_factor;
  return {cycled(first, own.lr, first / config.final_div_factor),
          config.cycle_momentum
              ? cycled(config.max_momentum, config.base_momentum, config.max_momentum)
              : own.momentum};
}

}  // namespace

Fields ConstantLRConfig::fields() { return {warmup_field(warmup_steps)}; }

Fields CosineLRConfig::fields() {
  return {warmup_field(warmup_steps),
          {.key = "eta_min", .member = &eta_min, .about = "The rate at the end.", .least = 0}};
}

Fields StepLRConfig::fields() {
  return {count_field("step_size", step_size, "The epochs between two drops."),
          {.key = "gamma", .member = &gamma, .about = "The factor of each drop.", .least = 0},
          warmup_field(warmup_steps)};
}

Fields OneCycleLRConfig::fields() {
  return {
      probability_field("pct_start", pct_start, "The share of the run in which the rate rises."),
      divisor_field("div_factor", div_factor, "The rate starts at `lr` over this."),
      divisor_field("final_div_factor", final_div_factor, "It ends at its first value over this."),
      {.key = "cycle_momentum",
       .member = &cycle_momentum,
       .about = "Replaces the optimiser's momentum, or its first beta, by the next two."},
      probability_field("base_momentum", base_momentum, "The momentum at the highest rate."),
      probability_field("max_momentum", max_momentum, "The momentum at both ends.")};
}

Rates rates_at(int64_t update, const Rates& own, const UpdateOptions& options) {
  const auto per_epoch = static_cast<double>(options.updates_per_epoch);
  const Position at{static_cast<double>(update), per_epoch,
                    per_epoch * static_cast<double>(options.epochs)};
  return std::visit([&](const auto& config) { return rates_of(config, own, at); },
                    options.schedule);
}

bool needs_length(const ScheduleConfig& schedule) {
  return std::holds_alternative<CosineLRConfig>(schedule) ||
         std::holds_alternative<OneCycleLRConfig>(schedule);
}

bool cycles_momentum(const ScheduleConfig& schedule) {
  const auto* one_cycle = std::get_if<OneCycleLRConfig>(&schedule);
  return one_cycle != nullptr && one_cycle->cycle_momentum;
}

}  // namespace tarn::nn
