#include <tarn/math.hpp>

#include "core/src/graph/build.hpp"
#include "core/src/graph/hazards.hpp"
#include "core/src/graph/trace.hpp"
#include "support/testing.hpp"

using namespace tarn;

namespace {

/// Three products in a row, and then a sum over the ranks of the last and one of the first.
Code products_and_sums(bool gives_zeros) {
  const TensorType type{{8, 8}};
  Trace trace(Device(), false);
  const Tensor x = trace.input(type);
  const Tensor first = matmul(x, x);
  const Tensor last = matmul(matmul(first, x), x);
  const Tensor late = trace.record(Collective{nullptr, 0, gives_zeros}, {last}, {type})[0];
  trace.record(Collective{nullptr, 1, gives_zeros}, {first * 2, first * 3}, {type, type});
  return build(trace.finish({late}), {type.strides()}, Device(), {.with_values = false});
}

/// A letter for each launch: p for a product, and s for a sum over the ranks.
std::string order_in(const Code& code) {
  std::string letters;
  for (const Launch& launch : code.launches) {
    if (launch.is_collective) letters += 's';
    if (launch.plan && std::holds_alternative<Matmul>(launch.plan->op())) letters += 'p';
  }
  return letters;
}

}  // namespace

TEST_SUITE("schedule") {
  TEST_CASE("a sum starts as soon as it can, even if nothing reads it") {
    CHECK(order_in(products_and_sums(false)) == "pspps");
  }

  TEST_CASE("a rank that gives zeros has the same sums, one after the other, and no other work") {
    Code code = products_and_sums(true);
    CHECK(order_in(code) == "ss");
    CHECK(code.collectives == products_and_sums(false).collectives);
    std::erase_if(code.launches, [](const Launch& launch) { return !launch.is_collective; });
    CHECK(predecessors(code, code.launches)[1] == std::vector<std::size_t>{0});
  }
}
