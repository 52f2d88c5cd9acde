#include <cmath>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

Tensor counting(const Shape& shape) {
  std::vector<float> values(shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  return Tensor::from(shape, values, device());
}

}  // namespace

TEST_SUITE("tensors") {
  TEST_CASE("views read and write the memory that they share") {
    const Tensor x = counting({2, 3});
    CHECK(x.permute({1, 0}).to_vector() == std::vector<float>{0, 3, 1, 4, 2, 5});
    CHECK(x.slice(1, 0, 3, 2).to_vector() == std::vector<float>{0, 2, 3, 5});
    CHECK(x.slice(0, 1, 2).broadcast_to({2, 3}).to_vector() ==
          std::vector<float>{3, 4, 5, 3, 4, 5});
    x.slice(-1, 1, 3).copy_from(x.slice(-1, 0, 2));
    CHECK(x.to_vector() == std::vector<float>{0, 0, 1, 3, 3, 4});
    CHECK_THROWS_AS(x.slice(0, 0, 1).broadcast_to({2, 3}).copy_from(x), InvalidArgument);
    CHECK_THROWS_AS(x.slice(1, 2, 4), InvalidArgument);
  }

  TEST_CASE("changing the layout keeps the values and moves the memory") {
    for (const Shape& shape : {Shape{2, 3, 4, 5}, Shape{3, 67, 41, 39}, Shape{2, 40, 3, 5, 9}}) {
      const Tensor x = counting(shape);
      const Tensor last = x.to(MemoryFormat::channels_last);
      CHECK(last.memory_format() == MemoryFormat::channels_last);
      CHECK(last.to(MemoryFormat::channels_first).to_vector() == x.to_vector());
      CHECK(Tensor::borrow(last.raw_data(), {{2}}, device()).to_vector()[1] ==
            static_cast<float>(x.strides()[1]));
    }
  }

  TEST_CASE("conversions round to nearest even, and integers saturate") {
    const auto through = [](DType dtype, const std::vector<double>& values) {
      return Tensor::from({std::ssize(values)}, values, device()).to(dtype).to_vector<double>();
    };
    CHECK(through(DType::f16,
                  {2049, 2051, 2049.0000001, 65519, 65520, 0x1p-25, 0x1.8p-24, -INFINITY}) ==
          std::vector<double>{2048, 2052, 2050, 65504, INFINITY, 0, 0x1p-23, -INFINITY});
    CHECK(through(DType::bf16, {257, 259, 1e39, 0x1p-133}) ==
          std::vector<double>{256, 260, INFINITY, 0x1p-133});
    CHECK(through(DType::u8, {-3, 7.9, 300, NAN}) == std::vector<double>{0, 7, 255, 0});
    CHECK(std::isnan(through(DType::f16, {NAN})[0]));
  }

  TEST_CASE("a seed gives the same values on every device") {
    const Tensor x = Tensor::random({1000}, device(), DType::f32, 5);
    CHECK(distance(x, Tensor::random({1000}, Device("reference"), DType::f32, 5)) == 0);
    CHECK(distance(x, Tensor::random({1000}, device(), DType::f32, 6)) > 1);
  }

  TEST_CASE("freed memory is reused") {
    const void* first = Tensor({{123'456}}, device()).raw_data();
    CHECK(Tensor({{123'456}}, device()).raw_data() == first);
  }

  TEST_CASE("running out of memory is an error that leaves the device usable") {
    expect_mentions(message_of<OutOfMemory>([] { Tensor({{int64_t{1} << 58}}, device()); }),
                    {"out of", "memory"});
    CHECK(Tensor::full({{2}}, 3, device()).to_vector() == std::vector<float>{3, 3});
  }
}
