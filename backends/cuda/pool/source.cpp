// Writes the types and constants that a pooling kernel expects in front of it.

#include "backends/cuda/pool/source.hpp"

#include <fmt/ranges.h>

#include "backends/cuda/pool/geometry.hpp"

namespace tarn::cuda::pool {
namespace {

/// Longer sums of gradients could stray too far in f32.
constexpr int64_t most_terms_in_f32 = 32;

std::string alias(std::string_view name, std::string_view type) {
  return fmt::format("using {} = {};\n", name, type);
}

std::string constant(std::string_view declaration, const auto& value) {
  return fmt::format("constexpr {} = {};\n", declaration, value);
}

std::string for_each_axis(const auto& describe) {
  std::string list;
  for (int axis = 0; axis < axis_count; ++axis) list += fmt::format("{},", describe(axis));
  return "{" + list + "}";
}

Source entry_of(const Design& design) {
  const char* passes = design.two_passes() ? "<true>" : "<false>";
  switch (design.method) {
    case Method::tile:
    case Method::separable: return {"slide.cuh", std::string("slide_windows") + passes};
    case Method::walk:
    case Method::gather: return {"gather.cuh", std::string("gather_gradient") + passes};
    case Method::spread: return {"spread.cuh", "spread_gradient"};
    case Method::scatter: return {"scatter.cuh", "scatter_gradient"};
    case Method::loop: break;
  }
  return {"loop.cuh", "loop_over_windows"};
}

bool sums_in_f64(const Task& task, const Design& design) {
  if (design.method == Method::walk)
    return task.any([](const Axis& axis) { return overlap(axis) > 2 * most_terms_in_f32; });
  return design.method == Method::spread &&
         (task.kind == PoolKind::lp || task.product(overlap) > most_terms_in_f32);
}

std::string winner_type(const Task& task) {
  if (task.backward && task.kind == PoolKind::lp) return "f64";
  return fmt::format("{}{}", task.labels == Label::index ? 'i' : 'u', 8 * task.winner_bytes);
}

std::string types(const Task& task, const Design& design) {
  return alias("Element", to_string(task.dtype)) + alias("Value", to_string(task.value_dtype())) +
         alias("Mean", to_string(task.mean_dtype)) + alias("Result", to_string(task.result_dtype)) +
         alias("Winner", winner_type(task)) +
         alias("Total", sums_in_f64(task, design) ? "f64" : "Value") +
         alias("Index", task.needs_64_bits() ? "i64" : "i32");
}

std::string what_to_compute(const Task& task) {
  constexpr std::array kinds{"Kind::average", "Kind::max", "Kind::lp"};
  constexpr std::array labels{"Label::none", "Label::tap", "Label::index"};
  return constant("Kind kind", kinds.at(static_cast<int>(task.kind))) +
         constant("Label labels", labels.at(static_cast<int>(task.labels))) +
         constant("bool negates", task.negates) +
         constant("bool last_nan_wins", task.last_nan_wins) +
         constant("bool backward", task.backward) + constant("bool accumulates", task.factor != 0) +
         constant("bool counts_cells", task.counts_cells) +
         constant("bool dilated", task.any([](const Axis& axis) { return axis.dilation > 1; })) +
         constant("f64 lp_exponent", fmt::format("{:a}", task.lp_exponent)) +
         constant("bool is_unit[]", for_each_axis([&](int axis) { return task.is_unit(axis); }));
}

std::string how_to_compute(const Task& task, const Design& design) {
  const auto taps = [&](int a) {
    const Axis axis = design.unrolls_windows() ? task.axes[a] : Axis{};
    return fmt::format("{{{},{},{},{},{}}}", axis.kernel, axis.stride, axis.dilation,
                       design.gathers() ? axis.before % axis.stride : 0, design.run[a]);
  };
  const Limbs limbs = design.scatters() ? limbs_of(task) : Limbs{};
  return constant("bool unrolls_windows", design.unrolls_windows()) +
         constant("Taps taps[]", for_each_axis(taps)) +
         constant("int tile[]", for_each_axis([&](int axis) { return design.tile[axis]; })) +
         constant("bool is_early[]", for_each_axis([&](int a) { return design.is_early[a]; })) +
         constant("int lanes", design.lanes) +
         constant("int folded_lanes", task.axes[channel].kernel) +
         constant("bool lanes_are_planes", design.lanes_are_planes) +
         constant("bool planes_first", design.planes_first) +
         constant("bool paired", design.paired) +
         constant("bool stages_sources", design.stages_sources) +
         constant("bool stages_targets", design.stages_targets) +
         constant("bool bulk", design.bulk) +
         constant("int middle_bytes", middle_bytes(task, design)) +
         constant("int limbs", limbs.count) + constant("int limb_bits", limbs.bits);
}

std::string launch_bounds(const Task& task, const Variant& variant) {
  const Design& design = variant.design;
  const int64_t threads = variant.fixed ? variant.blocks.workers.threads : design.threads;
  // A size that is not fixed takes more registers, so 0 leaves their number to the compiler. Only
  // the large blocks of two passes lose more by running alone than by spilling.
  const bool limits_registers =
      variant.fixed || (design.two_passes() && (task.backward || design.is_staged()));
  const int64_t resident = std::min<int64_t>(1024, 65536 / design.registers);
  return constant("int most_threads", threads) +
         constant("int least_blocks",
                  limits_registers ? std::clamp<int64_t>(resident / threads, 1, 16) : 0);
}

}  // namespace

Source Variant::source(const Task& task, bool aligned) const {
  const std::string geometry =
      fixed ? as_source(geometry_of(task, design, blocks), task.needs_64_bits()) : "{}";
  Source source = entry_of(design);
  source.prelude = types(task, design) +
                   "#include \"geometry.cuh\"\n#include \"settings.cuh\"\n"
                   "using namespace tarn::cuda::pool;\n" +
                   what_to_compute(task) + how_to_compute(task, design) +
                   launch_bounds(task, *this) + constant("bool aligned", aligned) +
                   constant("bool fixed", fixed) + constant("Geometry fixed_geometry", geometry);
  return source;
}

}  // namespace tarn::cuda::pool
