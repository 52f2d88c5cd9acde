#include <tarn/interop/dlpack.hpp>
#include <tarn/interop/eigen.hpp>
#include <tarn/nn/pool.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

TEST_SUITE("interop") {
  TEST_CASE("Eigen's matrices, maps and tensors share their memory") {
    Eigen::MatrixXf matrix{{1, 2, 3, 4}, {5, 6, 7, 8}};
    CHECK(from_eigen(matrix).raw_data() == matrix.data());
    CHECK(nn::max_pool2d(from_eigen(matrix), {.kernel_size = 2}).to_vector() ==
          std::vector<float>{6, 8});
    Eigen::Map<Eigen::VectorXf, 0, Eigen::InnerStride<2>> first_row(matrix.data(), 4);
    CHECK(from_eigen(first_row).to_vector() == std::vector<float>{1, 2, 3, 4});

    CHECK(from_eigen(matrix.rightCols(1)).to_vector() == std::vector<float>{4, 8});
    CHECK(from_eigen(Eigen::TensorMap<Eigen::Tensor<float, 1>>(matrix.data(), 2)).to_vector() ==
          std::vector<float>{1, 5});

    Eigen::TensorMap<Eigen::Tensor<float, 3>> column_major(matrix.data(), 2, 2, 2);
    CHECK(from_eigen(column_major).to_vector() == std::vector<float>{1, 3, 2, 4, 5, 7, 6, 8});

    const Tensor x = Tensor::zeros({2, 3}, {}, DType::f64);
    auto map = to_eigen<double, 2>(x);
    map(1, 0) = 7;
    CHECK(x.to_vector()[3] == 7);
    CHECK(from_eigen(map).strides() == x.strides());
    CHECK_THROWS_AS((to_eigen<double, 2>(x.permute({1, 0}))), InvalidArgument);
  }

  TEST_CASE("const data gives a tensor that cannot be written") {
    const Eigen::MatrixXf matrix{{1, 2}, {3, 4}};
    const Eigen::TensorMap<const Eigen::Tensor<float, 1>> flat(matrix.data(), 4);
    for (const Tensor& view : {from_eigen(matrix), from_eigen(matrix.col(0)), from_eigen(flat),
                               from_eigen(Eigen::Map<const Eigen::VectorXf>(matrix.data(), 4))}) {
      CHECK(view.data<const float>() == matrix.data());
      CHECK(nn::global_max_pool1d(view).to_vector()[0] > 0);
      CHECK_THROWS_AS(view.data<float>(), InvalidArgument);
      CHECK_THROWS_AS(view.slice(0, 0, 1).copy_from(view.slice(0, 1, 2)), InvalidArgument);
      CHECK_THROWS_AS(to_dlpack(view), InvalidArgument);
      CHECK(!view.clone().is_read_only());
    }
    CHECK(to_eigen<const float, 1>(from_eigen(flat))(1) == 3);
    CHECK_THROWS_AS(Device().plan(Fill{{{4}}}).run({}, {from_eigen(flat)}), InvalidArgument);
  }

#ifdef DLPACK_MAJOR_VERSION
  TEST_CASE("the versioned struct carries the read-only flag both ways") {
    const Tensor x = Tensor::random({2, 3});
    CHECK(!from_dlpack(to_dlpack_versioned(x)).is_read_only());
    const Tensor back = from_dlpack(to_dlpack_versioned(x.read_only()));
    CHECK(back.is_read_only());
    CHECK(back.raw_data() == x.raw_data());
    DLManagedTensorVersioned* future = to_dlpack_versioned(x);
    ++future->version.major;
    CHECK_THROWS_AS(from_dlpack(future), Unsupported);
  }
#endif

  TEST_CASE("DLPack carries strides and ownership both ways") {
    const int64_t held = Device().memory_use().held;
    {
      const auto view = [] {
        return Tensor::random({2, 3, 4}, {}, DType::bf16).permute({2, 0, 1}).slice(0, 1, 3);
      };
      DLManagedTensor* managed = to_dlpack(view());
      CHECK(managed->dl_tensor.dtype.code == kDLBfloat);
      const Tensor back = from_dlpack(managed);
      CHECK(back.raw_data() == managed->dl_tensor.data);
      CHECK(Device().memory_use().held > held);
      CHECK(distance(back, view()) == 0);
    }
    DLManagedTensor* complex = to_dlpack(Tensor::zeros({2}));
    complex->dl_tensor.dtype.code = kDLComplex;
    CHECK_THROWS_AS(from_dlpack(complex), Unsupported);
    CHECK(Device().memory_use().held == held);
  }
}
