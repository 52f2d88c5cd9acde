#include "backends/simd/products/panels.hpp"

namespace tarn::simd {
namespace {

constexpr int64_t terms_in_a_chunk = 1152;

}  // namespace

Panels::Panels(const Products& products, int64_t all_columns, int64_t all_terms)
    : lanes(products.lanes), columns(all_columns), terms(all_terms) {
  const int64_t vectors = ceil_div(columns, lanes);
  width = ceil_div(vectors, ceil_div(vectors, products.widest_panel)) * lanes;
  count = ceil_div(columns, width);
}

void Panels::pack(const float* weight, int64_t taps, int64_t panel, float* to) const {
  const int64_t channels = terms / taps;
  const int64_t pitch = pitch_of(panel);
  const int64_t own = columns_of(panel);
  const float* first = weight + panel * width * terms;
  for (int64_t term = 0; term < terms; ++term) {
    float* row = to + (term % taps * channels + term / taps) * pitch;
    for (int64_t column = 0; column < own; ++column) row[column] = first[column * terms + term];
    std::fill(row + own, row + pitch, 0.0F);
  }
}

std::function<void(const Buffers&)> Panels::packer(int64_t taps) const {
  return packer([all = *this, taps](const float* weight, int64_t panel, float* to) {
    all.pack(weight, taps, panel, to);
  });
}

std::function<void(const Buffers&)> Panels::packer(
    const std::function<void(const float*, int64_t, float*)>& pack_one) const {
  return [all = *this, pack_one](const Buffers& buffers) {
    Team(all.count, all.bytes(), 0).run(nullptr, [&](Range own, std::byte*) {
      for (int64_t panel = own.begin; panel < own.end; ++panel)
        pack_one(static_cast<const float*>(buffers.in[0]), panel,
                 static_cast<float*>(buffers.out[0]) + all.start_of(panel));
    });
  };
}

Blocks::Blocks(int64_t all_rows, int64_t most_rows, const Panels& all_panels, bool shares_panels,
               int64_t work, const std::function<int64_t(int64_t)>& scratch_each)
    : rows(all_rows), panels(all_panels.count), count(ceil_div(rows, most_rows)) {
  constexpr int64_t fewest_rows = 6;
  constexpr int64_t elements_a_cycle = 4;
  const int64_t threads = Team(rows * panels, work * elements_a_cycle, 0).threads;
  // Threads that take whole blocks find their rows in their own caches, from the layer before.
  // With large weights it is better that each reads only some of those.
  const auto is_even = [&](int64_t blocks) {
    const int64_t jobs = shares_panels ? blocks * panels : blocks;
    return jobs % threads == 0 || jobs >= 8 * threads;
  };
  int64_t more = count;
  while (!is_even(more) && rows / (more + 1) >= fewest_rows) ++more;
  if (is_even(more) || count * panels < threads) count = more;
  team = Team(count * panels, work * elements_a_cycle, scratch_each(largest()));
}

void Terms::add(Range run) {
  while (run.begin < run.end) {
    if (room_ == 0) {
      chunks_.emplace_back();
      room_ = terms_in_a_chunk;
    }
    std::vector<Range>& chunk = chunks_.back();
    const int64_t length = std::min(run.end - run.begin, room_);
    if (chunk.empty() || chunk.back().end != run.begin) chunk.push_back({run.begin, run.begin});
    chunk.back().end = run.begin += length;
    room_ -= length;
  }
}

void Terms::multiply(const Products& products, Product product) const {
  const Destination to = product.to;
  for (const std::vector<Range>& chunk : chunks_) {
    product.runs = chunk;
    product.to.finish = &chunk == &chunks_.back() ? to.finish : Finish{};
    products.multiply(product);
    if (&chunk == &chunks_.back()) break;
    product.panel += terms_in_a_chunk * round_up(product.columns, products.lanes);
    product.to = {to.y, to.pitch, nullptr, to.y, to.pitch};
  }
}

}  // namespace tarn::simd
