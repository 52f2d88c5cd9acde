#include "backends/cuda/pool/source.hpp"

#include <fmt/ranges.h>

#include <bit>

namespace tarn::cuda::pool {
namespace {

/// Longer sums of gradients could stray too far in f32.
constexpr int64_t most_terms_in_f32 = 32;

bool sums_in_f64(const Task& task, const Design& design) {
  if (design.method == Method::walk)
    return task.any([](const Axis& axis) { return overlap(axis) > 2 * most_terms_in_f32; });
  return design.method == Method::spread &&
         (task.kind == PoolKind::lp || task.product(overlap) > most_terms_in_f32);
}

using Words = std::array<int64_t, sizeof(Geometry) / sizeof(int64_t)>;

std::string spell(const Geometry& geometry, bool wide) {
  auto words = std::bit_cast<Words>(geometry);
  if (!wide) {
    for (int64_t& word : words) word = static_cast<std::int32_t>(word);
  }
  return fmt::format("{}", fmt::join(words, ","));
}

std::string for_each_axis(const auto& describe) {
  std::string list;
  for (int axis = 0; axis < axis_count; ++axis) list += fmt::format("{},", describe(axis));
  return list;
}

std::string winner_type(const Task& task) {
  if (task.backward && task.kind == PoolKind::lp) return "f64";
  return fmt::format("{}{}", task.labels == Label::index ? 'i' : 'u', 8 * task.winner_bytes);
}

Source entry_of(const Design& design) {
  const char* passes = design.two_passes() ? "<true>" : "<false>";
  switch (design.method) {
    case Method::tile:
    case Method::separable: return {"slide.cuh", std::string("slide_windows") + passes};
    case Method::walk:
    case Method::gather: return {"gather.cuh", std::string("gather_gradient") + passes};
    case Method::spread: return {"spread.cuh", "spread_gradient"};
    case Method::loop: break;
  }
  return {"loop.cuh", "loop_over_windows"};
}

}  // namespace

Source Variant::source(const Task& task, bool aligned) const {
  constexpr std::array kinds{"average", "max", "lp"};
  constexpr std::array labels{"none", "tap", "index"};
  const bool wide = task.needs_64_bits();

  const auto taps = [&](int a) {
    const Axis axis = design.unrolls_windows() ? task.axes[a] : Axis{};
    return fmt::format("{{{},{},{},{},{}}}", axis.kernel, axis.stride, axis.dilation,
                       design.gathers() ? axis.before % axis.stride : 0, design.run[a]);
  };

  Source source = entry_of(design);
  const auto alias = [&](std::string_view name, std::string_view type) {
    source.prelude += fmt::format("using {} = {};\n", name, type);
  };
  const auto constant = [&](std::string_view declaration, const auto& value) {
    source.prelude += fmt::format("constexpr {}{{{}}};\n", declaration, value);
  };
  alias("Element", to_string(task.dtype));
  alias("Result", to_string(task.result_dtype));
  alias("Winner", winner_type(task));
  alias("Total", sums_in_f64(task, design) ? "f64" : "Wide<Element>");
  alias("Index", wide ? "i64" : "i32");
  source.prelude += "#include \"geometry.cuh\"\n#include \"settings.cuh\"\n";
  source.prelude += "using namespace tarn::cuda::pool;\n";

  constant("Kind kind", fmt::format("Kind::{}", kinds.at(static_cast<int>(task.kind))));
  constant("Label labels", fmt::format("Label::{}", labels.at(static_cast<int>(task.labels))));
  constant("bool last_nan_wins", task.last_nan_wins);
  constant("bool backward", task.backward);
  constant("bool accumulates", task.factor != 0);
  constant("bool counts_cells", task.counts_cells);
  constant("bool dilated", task.any([](const Axis& axis) { return axis.dilation > 1; }));
  constant("f64 lp_exponent", fmt::format("{:a}", task.lp_exponent));
  constant("bool is_unit[]", for_each_axis([&](int axis) { return task.is_unit(axis); }));

  constant("bool unrolls_windows", design.unrolls_windows());
  constant("Taps taps[]", for_each_axis(taps));
  constant("int tile[]", fmt::format("{}", fmt::join(design.tile, ",")));
  constant("bool is_early[]", for_each_axis([&](int axis) { return design.is_early[axis]; }));
  constant("int lanes", design.lanes);
  constant("bool lanes_are_planes", design.lanes_are_planes);
  constant("bool planes_first", design.planes_first);
  constant("bool paired", design.paired);
  constant("bool aligned", aligned);
  constant("bool stages_sources", design.stages_sources);
  constant("bool stages_targets", design.stages_targets);
  constant("bool bulk", design.bulk);
  const int64_t threads = fixed ? blocks.geometry.threads : design.threads;
  constant("int most_threads", threads);
  // A size that is not fixed takes more registers, so 0 leaves their number to the compiler. Only
  // the large blocks of two passes lose more by running alone than by spilling.
  const bool limits_registers =
      fixed || (design.two_passes() && (task.backward || design.is_staged()));
  const int64_t resident = std::min<int64_t>(1024, 65536 / design.registers);
  constant("int least_blocks",
           limits_registers ? std::clamp<int64_t>(resident / threads, 1, 16) : 0);
  constant("int middle_bytes", middle_bytes(task, design));

  constant("bool fixed", fixed);
  constant("Geometry fixed_geometry", fixed ? spell(blocks.geometry, wide) : "");
  return source;
}

std::vector<std::int32_t> Variant::geometry_argument(const Task& task) const {
  const bool wide = task.needs_64_bits();
  std::vector<std::int32_t> halves;
  for (const int64_t word : std::bit_cast<Words>(blocks.geometry)) {
    halves.push_back(static_cast<std::int32_t>(word));
    if (wide) halves.push_back(static_cast<std::int32_t>(word >> 32));
  }
  return halves;
}

}  // namespace tarn::cuda::pool
