#include <omp.h>

#include <iostream>

#include "backends/builtin.hpp"
#include "backends/simd/backend.hpp"
#include "support/testing.hpp"

using namespace tarn;

namespace {

constexpr auto first = MemoryFormat::channels_first;
constexpr auto last = MemoryFormat::channels_last;

/// A device for each instruction set that this processor has, from the widest.
std::vector<Device> open_each(const std::string& prefix, bool with_stencils) {
  std::vector<Device> opened;
  for (auto targets = simd::supported_targets(); !targets.empty(); targets = targets.subspan(1)) {
    const std::string name = prefix + targets.front().name;
    register_backend(
        name, [=](int) { return simd::open_with({targets, with_stencils, reference::open()}); });
    opened.emplace_back(name);
  }
  return opened;
}

const std::vector<Device>& devices() {
  static const std::vector<Device> all = open_each("simd-", true);
  return all;
}

/// These take small windows to the designs that stencils otherwise come before.
const std::vector<Device>& devices_without_stencils() {
  static const std::vector<Device> all = open_each("simd-jobs-", false);
  return all;
}

/// Windows that are the same along every axis.
struct Windows {
  int64_t kernel = 0;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  /// If not 0, adaptive bins take the place of the above.
  int64_t bins = 0;
};

Pool pool_of(PoolKind kind, const Shape& shape, MemoryFormat format, const Windows& windows,
             Winners winners = Winners::none) {
  Pool op{{.kind = kind, .rank = shape.rank() - 2}, {shape, DType::f32, format}, winners};
  auto extent = shape.begin() + 2;
  for (Axis& axis : op.pooling.pooled_axes()) {
    const int64_t input = *extent++;
    axis = windows.bins != 0 ? Axis::bins(input, windows.bins)
                             : Axis::sliding({.input = input,
                                              .kernel = windows.kernel,
                                              .stride = windows.stride,
                                              .dilation = windows.dilation,
                                              .before = windows.padding,
                                              .after = windows.padding});
  }
  return op;
}

std::string design_of(const Plan& plan) {
  return plan.kernel().substr(plan.kernel().find(':') + 1);
}

struct Geometry {
  /// What an average gets from every instruction set that has vectors.
  std::string design;
  Shape shape;
  MemoryFormat format;
  Windows windows;
};

/// Most are large enough for several tiles and threads.
const std::vector<Geometry> geometries{
    {"separable", {2, 67, 23, 31}, last, {3, 2, 1}},
    {"separable", {1, 16, 9, 21, 23}, last, {2, 2}},
    {"separable", {1, 8, 5, 2100}, last, {3, 2, 4}},
    {"separable", {1, 200, 19, 27}, last, {5, 1, 2}},
    {"separable", {2, 24, 30, 31}, last, {4, 1, 3, 2}},
    {"separable", {1, 1100, 40, 7}, last, {.bins = 3}},
    {"separable_slide", {1, 330, 17, 18}, last, {11, 1, 5}},
    {"separable_slide", {3, 9, 2500}, last, {40, 1, 45}},
    {"separable_stream", {1, 700, 7, 7}, last, {.bins = 1}},
    {"separable_stream_in_pieces", {1, 70, 40, 41}, last, {.bins = 1}},
    {"shifted", {2, 5, 70, 101}, first, {3, 2, 1}},
    {"shifted", {1, 1, 230, 301}, first, {3, 1, 1}},
    {"shifted", {1, 2, 11, 45, 70}, first, {2, 2}},
    {"shifted", {1, 3, 90, 201}, last, {3, 1, 1}},
    {"shifted", {1, 1, 70001}, first, {4, 2, 1}},
    {"planes", {3, 301, 7, 7}, first, {3, 1, 1}},
    {"planes", {50, 3, 9, 10}, last, {3, 2, 1}},
    {"planes_slide", {1, 150, 17, 18}, first, {11, 1, 5}},
    {"rows", {1, 3, 130, 170}, first, {.bins = 23}},
    {"rows", {1, 3, 60, 2001}, last, {3, 3, 1}},
    {"rows", {2, 3, 20, 21}, first, {.bins = 50}},
    {"rows", {1, 3, 20000}, first, {4, 4}},
    {"rows_slide", {1, 1, 150, 600}, first, {11, 1, 5}},
    {"rows_slide", {1, 1, 35, 36}, first, {19, 1, 9}},
    {"narrow", {1, 1, 70001}, first, {5, 3, 2}},
    {"narrow_slide", {1, 2, 35000}, first, {30, 1, 15}},
    {"reduce", {3, 300, 7, 7}, first, {.bins = 1}},
    {"reduce", {1, 2, 90, 700}, first, {.bins = 6}},
    {"reduce_in_pieces", {1, 1, 300, 301}, first, {.bins = 1}},
};

const std::vector<Geometry> stencil_geometries{
    {"stencil", {2, 67, 23, 31}, last, {3, 2, 1}},
    {"stencil", {1, 243, 19, 27}, last, {3, 1, 1}},
    {"stencil", {1, 16, 9, 21, 23}, last, {2, 2}},
    {"stencil", {1, 8, 9000}, last, {3, 2, 1, 2}},
    {"stencil", {3, 40, 25, 18}, last, {.bins = 7}},
    {"stencil_in_chunks", {2, 5, 70, 101}, first, {3, 2, 1}},
    {"stencil_in_chunks", {7, 301, 7, 7}, first, {2, 2, 1}},
    {"stencil_in_chunks", {1, 2, 11, 45, 70}, first, {2, 2}},
    {"stencil_in_chunks", {1, 3, 190, 201}, last, {2, 2, 1}},
    {"stencil_in_chunks", {1, 3, 20000}, first, {2, 2}},
};

void check_geometries(const std::vector<Geometry>& all, const std::vector<Device>& each_set) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(3);
  for (const Device& device : each_set) {
    std::cout << device.description() << '\n';
    conformance::Report report;
    std::uint64_t seed = testing::sweep().seed;
    for (const auto& [design, shape, format, windows] : all) {
      const auto check = [&](Pool op) {
        using enum DType;
        op.x.dtype = std::array{f32, f16, f64, f32, bf16, u8, f32, f64, i8, f32, f32}[++seed % 11];
        if (op.pooling.kind == PoolKind::lp && !is_floating(op.x.dtype)) op.x.dtype = f32;
        if (op.pooling.kind == PoolKind::max && seed % 3 == 0) op.pooling.kind = PoolKind::min;
        report += conformance::check_pool(device, op, seed);
      };
      Pool average = pool_of(PoolKind::average, shape, format, windows);
      if (device != each_set.back())
        CHECK_MESSAGE(design_of(device.plan(average)) == design, to_string(average));
      check(average);
      average.pooling.count_include_pad = false;
      check(average);
      Pool norm = pool_of(PoolKind::lp, shape, format, windows);
      norm.pooling.p = std::array{1.0, 2.0, 2.5, 3.0}[seed % 4];
      check(norm);
      for (const Winners winners :
           {Winners::none, Winners::saved, Winners::indices_i32, Winners::indices_i64})
        check(pool_of(PoolKind::max, shape, format, windows, winners));
    }
    testing::expect_ok(report);
    CHECK(report.skipped.empty());
  }
  omp_set_num_threads(threads);
}

}  // namespace

TEST_CASE("random pooling agrees with the reference on every instruction set") {
  for (const Device& device : devices()) {
    std::cout << device.description() << '\n';
    testing::expect_ok(conformance::sweep_pooling(device, testing::sweep({.cases = 1000})));
  }
}

TEST_CASE("every design agrees with the reference across tiles and threads") {
  check_geometries(geometries, devices_without_stencils());
  check_geometries(stencil_geometries, devices());
}

TEST_CASE("windows that share their columns' sums agree with the reference") {
  // Long rows take several rounds of sums, and the widest channels a round for each window.
  const std::vector<std::pair<Shape, Windows>> cases{
      {{1, 67, 14, 400}, {5, 3, 2}},   {{1, 1600, 8, 17}, {5, 3}},
      {{1, 9, 13, 3001}, {6, 6}},      {{2, 40, 9, 260}, {4, 3, 5}},
      {{1, 130, 21, 23}, {.bins = 4}}, {{1, 24, 7, 9, 300}, {3, 2, 1}}};
  for (const Device& device : devices()) {
    for (const auto& [shape, windows] : cases) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        Pool op = pool_of(PoolKind::average, shape, last, windows);
        op.x.dtype = dtype;
        testing::expect_ok(conformance::check_pool(device, op, testing::sweep().seed));
      }
    }
  }
}

TEST_CASE("a gradient that is too large for the cache agrees with the reference") {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const Shape shape{1, 48, 292, 290};
    const Pool op = seed % 2 == 0 ? pool_of(PoolKind::average, shape, last, {2, 2})
                                  : pool_of(PoolKind::max, shape, last, {2, 2}, Winners::saved);
    testing::expect_ok(conformance::check_pool(devices()[seed / 2 % devices().size()], op, seed));
  }
}

TEST_CASE("windows of up to 256 cells save one byte for each output") {
  const auto bytes_each = [](const Shape& shape, const Windows& windows) {
    const Pool op = pool_of(PoolKind::max, shape, first, windows, Winners::saved);
    return devices().front().plan(op).saved_bytes() / op.y().shape.elements();
  };
  CHECK(bytes_each({2, 3, 300, 300}, {2, 2}) == 1);
  CHECK(bytes_each({2, 3, 300, 300}, {16, 1, 8, 3}) == 1);
  CHECK(bytes_each({2, 3, 300, 300}, {17, 1}) == 4);
}

TEST_CASE("scratch does not grow with the tensor") {
  const auto most_scratch = [](const Shape& shape, MemoryFormat format, const Windows& windows) {
    int64_t most = 0;
    for (Pool op : {pool_of(PoolKind::average, shape, format, windows),
                    pool_of(PoolKind::max, shape, format, windows, Winners::saved)}) {
      op.x.dtype = DType::f16;
      for (const Op& pass : {Op(op), Op(PoolBackward{op})})
        most = std::max(most, devices().front().plan(pass).scratch_bytes());
    }
    return most;
  };
  const int64_t limit = int64_t{omp_get_max_threads()} << 20;
  for (auto [design, shape, format, windows] : geometries) {
    shape[0] = 10'000;
    const int64_t scratch = most_scratch(shape, format, windows);
    shape[0] = 100'000;
    CHECK(most_scratch(shape, format, windows) == scratch);
    CHECK_MESSAGE(scratch <= 2 * limit, design, " of ", to_string(shape));
  }
  for (const Shape& huge : {Shape{1, 1, 50'000, 50'000}, Shape{1, 1, 2'500'000'000}}) {
    CHECK(most_scratch(huge, first, {3, 2, 1}) <= 4 * limit);
    CHECK(most_scratch(huge, first, {.bins = 1}) <= limit);
  }
}

TEST_CASE("the mean of equal cells stays close, however long the window") {
  // Rounding errors all lean one way here, so that a plain f32 sum would be far off.
  constexpr float value = 0.1F;
  for (const Device& device : devices()) {
    for (const Pool& op : {pool_of(PoolKind::average, {1, 1, 3'000'000}, first, {.bins = 1}),
                           pool_of(PoolKind::average, {1, 40, 50'000}, last, {.bins = 1}),
                           pool_of(PoolKind::average, {1, 16, 30'100}, first, {30'000, 1})}) {
      const Tensor y(op.y(), device);
      device.plan(op).run({Tensor::full(op.x, value, device)}, {y});
      const auto [least, most] = std::ranges::minmax(y.to_vector<float>());
      CHECK(least >= value * (1 - 2e-6));
      CHECK(most <= value * (1 + 2e-6));
    }
  }
}

TEST_CASE("a mean that f32 can hold is exact") {
  for (const Device& device : devices()) {
    for (const MemoryFormat format : {first, last}) {
      Pool op = pool_of(PoolKind::average, {1, 16, 50, 50}, format, {41, 1, 20});
      op.pooling.count_include_pad = false;
      const Tensor y(op.y(), device);
      device.plan(op).run({Tensor::full(op.x, 1, device)}, {y});
      CHECK(y.to_vector<float>() == std::vector<float>(op.y().shape.elements(), 1));
    }
  }
}

TEST_CASE("fused programs, gathers and products match the reference on every instruction set") {
  for (const Device& device : devices())
    testing::expect_ok(conformance::sweep_layers(device, testing::sweep({.cases = 200})));
}
