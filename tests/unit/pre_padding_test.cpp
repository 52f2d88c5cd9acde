#include <algorithm>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

/// The reference, but only for pooling with the same padding on both sides, and if asked for the
/// other primitives, which minima, bytes and the relatives of pooling need.
class SymmetricOnly final : public HostBackend {
 public:
  explicit SymmetricOnly(bool has_other_primitives) : has_other_primitives_(has_other_primitives) {}

  std::string description() const override { return "symmetric padding only"; }

  Prepared prepare(const Op& op) override {
    const auto* backward = std::get_if<PoolBackward>(&op);
    const Pool* pool = backward != nullptr ? &backward->forward : std::get_if<Pool>(&op);
    if (pool == nullptr && (!has_other_primitives_ || std::holds_alternative<PoolVariant>(op)))
      return HostBackend::prepare(op);
    if (pool != nullptr && std::ranges::any_of(pool->pooling.axes, [](const Axis& axis) {
          return axis.before != axis.after;
        }))
      return Declined{"uneven padding"};
    return Device("reference").backend().prepare(op);
  }

 private:
  bool has_other_primitives_;
};

const Device& symmetric() {
  static const Device opened = [] {
    register_backend("symmetric", [](int) { return std::make_shared<SymmetricOnly>(false); });
    return Device("symmetric");
  }();
  return opened;
}

/// y, dx with a factor, and any indices with the dx from them.
std::vector<Tensor> results(const Pool& op, const Tensor& x) {
  const Tensor y = nn::pool(x, op.pooling);
  const Tensor dy = Tensor::random(y.shape(), x.device(), x.dtype());
  const Tensor dx = Tensor::ones_like(x);
  nn::pool_backward_from_input(op.pooling, x, dy, dx, 0.5);
  if (op.pooling.kind != PoolKind::max) return {y, dx};
  const Tensor indices = nn::pool_with_indices(x, op.pooling).indices;
  const Tensor from_indices(x.type(), x.device());
  nn::pool_backward_from_indices(op.pooling, indices, dy, from_indices);
  return {y, dx, indices, from_indices};
}

}  // namespace

TEST_SUITE("pre_padding") {
  TEST_CASE("a backend with only symmetric padding passes every known case") {
    register_backend("symmetric_whole", [](int) { return std::make_shared<SymmetricOnly>(true); });
    const conformance::Report report = conformance::known_cases(Device("symmetric_whole"));
    expect_ok(report);
    CHECK(report.skipped.empty());
  }

  TEST_CASE("it gives the reference's values on random asymmetric cases") {
    int checked = 0;
    for (std::uint64_t seed = 0; checked < 150; ++seed) {
      const Pool op = conformance::random_pool(seed, 1000);
      const bool is_small =
          std::ranges::all_of(op.pooling.axes, [](const Axis& axis) { return axis.span() < 40; });
      const bool is_plain = op.pooling.kind != PoolKind::min && is_floating(op.x.dtype);
      if (!is_small || !is_plain || std::holds_alternative<Plan>(symmetric().try_plan(op)))
        continue;
      ++checked;
      const Tensor x =
          Tensor::random(op.x.shape, Device("reference"), DType::f64, seed).to(op.x.format);
      // Next to padding of -inf, these must still win.
      if (seed % 3 == 0 && op.pooling.kind == PoolKind::max)
        x.copy_from(Tensor::full(x.type(), -std::numeric_limits<double>::infinity(), x.device()));
      const std::vector<Tensor> expected = results(op, x);
      const std::vector<Tensor> actual = results(op, x.to(symmetric()));
      for (std::size_t i = 0; i < expected.size(); ++i)
        CHECK_MESSAGE(distance(actual[i], expected[i]) < 1e-12, to_string(op));
    }
  }

  TEST_CASE("a compiled model pre-pads too, and other refusals stand") {
    const auto pool =
        nn::AvgPool2dConfig{.kernel_size = 2, .strides = 1, .padding = nn::Padding::same()}.init();
    const Tensor x = Tensor::random({1, 2, 5, 5}, symmetric());
    CHECK(distance(nn::compile(pool, symmetric(), x.type()).forward(x),
                   pool.forward(x.to(Device("reference")))) == 0);
    expect_mentions(message_of<Unsupported>([&] { nn::softmax(x, 1); }),
                    {"symmetric cannot run a reduction"});
    expect_mentions(message_of([] { register_backend("symmetric", {}); }), {"taken"});
  }
}
