// Many small products, as in attention. Each thread packs the panel that it needs into its scratch.

#include "backends/simd/moves.hpp"
#include "backends/simd/products/layer.hpp"

namespace tarn::simd {
namespace {

constexpr int64_t most_block_rows = 256;

void pack(const Matmul& op, const float* b, int64_t columns, int64_t pitch, float* to,
          const Kernels& kernels) {
  if (columns < pitch) std::fill_n(to, op.inner * pitch, 0.0F);
  if (op.b.column == 1) {
    for (int64_t term = 0; term < op.inner; ++term)
      std::copy_n(b + term * op.b.row, columns, to + term * pitch);
    return;
  }
  Lookahead nothing{};
  kernels.moves->transpose({const_cast<float*>(b)}, {to}, {.count = columns, .from = op.b.column},
                           {.count = op.inner, .to = pitch}, nothing);
}

}  // namespace

Kernel batched_kernel(const Matmul& op, const Products& products, const Kernels& kernels) {
  const Panels panels(products, op.columns, op.inner);
  const int64_t blocks = ceil_div(op.rows, most_block_rows);
  std::vector<int64_t> starts;
  while (std::ssize(starts) < ceil_div(op.rows, blocks))
    starts.push_back(std::ssize(starts) * op.a.row);
  Terms terms;
  terms.add({0, op.inner});
  const Team team(op.batch * blocks * panels.count, op.batch * op.rows * (panels.bytes() / 32),
                  panels.width * op.inner * float_bytes);
  const auto run = [=, &products, &kernels](const Buffers& buffers) {
    team.run(buffers.scratch, [&](Range jobs, std::byte* scratch) {
      auto* packed = reinterpret_cast<float*>(scratch);
      for (int64_t job = jobs.begin; job < jobs.end; ++job) {
        const int64_t panel = job % panels.count;
        const int64_t block = job / panels.count % blocks;
        const int64_t matrix = job / panels.count / blocks;
        const int64_t first = op.rows * block / blocks;
        pack(op,
             static_cast<const float*>(buffers.in[1]) + matrix * op.b.batch +
                 panel * panels.width * op.b.column,
             panels.columns_of(panel), panels.pitch_of(panel), packed, kernels);
        const Destination to{static_cast<float*>(buffers.out[0]), op.columns};
        terms.multiply(products, {static_cast<const float*>(buffers.in[0]) + matrix * op.a.batch +
                                      first * op.a.row,
                                  std::span(starts).first(op.rows * (block + 1) / blocks - first),
                                  {},
                                  packed,
                                  panels.columns_of(panel),
                                  to.at(matrix * op.rows + first, panel * panels.width)});
      }
    });
  };
  return {"batched", run, team.scratch_bytes()};
}

}  // namespace tarn::simd
