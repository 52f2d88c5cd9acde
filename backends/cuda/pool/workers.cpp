#include "backends/cuda/pool/workers.hpp"

namespace tarn::cuda::pool {
namespace {

/// A few idle threads cost less than a warp whose two rows of 16-bit cells meet in the banks.
bool gives_rows_a_warp(const Design& design, int64_t tiles) {
  const bool is_plain = design.unrolls_windows() && !design.two_passes() && !design.planes_first;
  return is_plain && design.lanes_are_planes && design.tile[width] == 1 && tiles > 24 &&
         tiles < warp;
}

}  // namespace

Workers::Workers(const Design& design, const Box& box) {
  const bool has_early_pass = design.two_passes() || design.scatters();
  for (int a = outer; a < axis_count; ++a) {
    const int64_t cells = a == design.lane_axis() ? design.lanes : design.tile[a];
    const bool is_pooled_last = !design.is_early[a] && a != outer && a != channel;
    tiles[a] = ceil_div(box.targets[a], design.is_early[a] ? 1 : cells);
    if (has_early_pass) early_tiles[a] = ceil_div(box.middle[a], is_pooled_last ? 1 : cells);
  }
  if (gives_rows_a_warp(design, tiles[width])) tiles[width] = warp;
  wanted = std::max(product(tiles) * design.team_size(), product(early_tiles));
  if (design.scatters()) {
    const int64_t windows = product(early_tiles) * product(design.tile);
    wanted = ceil_div(std::max(windows, product(tiles)), held_shares / design.lanes);
  }
  const int64_t rounds = ceil_div(wanted, design.threads);
  threads = round_up(ceil_div(wanted, rounds), warp);
}

}  // namespace tarn::cuda::pool
