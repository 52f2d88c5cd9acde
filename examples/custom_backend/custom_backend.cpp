// A backend from outside the tree. It pools f32 in 1-D and 2-D with symmetric padding only; the
// modules give it the rest of the padding, and the conformance suite checks it.

#include <cmath>
#include <iostream>
#include <tarn/conformance.hpp>
#include <tarn/tarn.hpp>

using namespace tarn;

namespace {

/// One output of one plane, whose cells lie `step` apart.
float pool_window(const Pooling& pooling, const float* plane, int64_t step, int64_t row,
                  int64_t column) {
  const auto& [depth, height, width] = pooling.axes;
  const Window down = height.window(row);
  const Window across = width.window(column);
  double sum = 0;
  float largest = -INFINITY;
  for (int64_t i = 0; i < down.count; ++i) {
    for (int64_t j = 0; j < across.count; ++j) {
      const int64_t cell =
          (down.first + i * height.dilation) * width.input + across.first + j * width.dilation;
      const float value = plane[cell * step];
      sum += value;
      if (value > largest || std::isnan(value)) largest = value;
    }
  }
  if (pooling.kind == PoolKind::max) return largest;
  return static_cast<float>(sum / pooling.divisor({depth.window(0), down, across}));
}

/// In both layouts, x and y are `[outer][height][width][inner]`.
void pool_all(const Pool& op, const Buffers& buffers) {
  const auto* x = static_cast<const float*>(buffers.in[0]);
  auto* y = static_cast<float*>(buffers.out[0]);
  const int64_t inner = op.inner();
  for (int64_t outer = 0; outer < op.outer(); ++outer, x += op.pooling.input_cells() * inner) {
    for (int64_t row = 0; row < op.pooling.axes[1].output; ++row) {
      for (int64_t column = 0; column < op.pooling.axes[2].output; ++column) {
        for (int64_t lane = 0; lane < inner; ++lane)
          *y++ = pool_window(op.pooling, x + lane, inner, row, column);
      }
    }
  }
}

class Simple final : public HostBackend {
 public:
  std::string description() const override { return "four nested loops"; }

  Prepared prepare(const Op& op) override {
    const auto* pool = std::get_if<Pool>(&op);
    // The base class has the fill and the copy that pre-padding needs.
    if (pool == nullptr) return HostBackend::prepare(op);
    if (pool->x.dtype != DType::f32) return Declined{"only f32"};
    if (pool->pooling.rank == 3 || pool->pooling.kind == PoolKind::lp)
      return Declined{"no 3-D or Lp"};
    if (pool->winners != Winners::none) return Declined{"no indices or training"};
    for (const Axis& axis : pool->pooling.axes) {
      if (axis.before != axis.after) return Declined{"only symmetric padding"};
    }
    return Kernel{.name = "loops", .run = std::bind_front(pool_all, *pool)};
  }
};

}  // namespace

int main() {
  register_backend("simple", [](int /*index*/) { return std::make_shared<Simple>(); });
  // Optional: the device "cpu" now asks it first, and its own backends for whatever it declines.
  join_cpu("simple");
  const Device device("simple");

  // Same padding for a kernel of 2 is one cell after and none before.
  const auto pool =
      nn::AvgPool2dConfig{.kernel_size = 2, .strides = 1, .padding = nn::Padding::same()}.init();
  std::cout << pool.forward(Tensor::from({1, 1, 2, 2}, {4, 4, 4, 4}, device)) << '\n';

  const conformance::Report report = conformance::run_all(device);
  std::cout << report;
  return report.ok() ? 0 : 1;
}
