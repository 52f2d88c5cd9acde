#pragma once

// Shares host memory with Eigen, which you link yourself. The owner must outlive the view.

#include <Eigen/Core>
#include <concepts>
#include <unsupported/Eigen/CXX11/Tensor>

#include "tarn/tensor.hpp"

namespace tarn {

/// A matrix, array, map or block, as `[rows, columns]`.
template <class Derived>
Tensor from_eigen(Eigen::DenseBase<Derived>& matrix, const Device& device = {}) {
  Derived& view = matrix.derived();
  return Tensor::borrow_strided(view.data(), {view.rows(), view.cols()},
                                {view.rowStride(), view.colStride()},
                                dtype_of<typename Derived::Scalar>(), device);
}

/// A tensor or tensor map in either storage order, with its axes as Eigen numbers them.
template <class EigenTensor>
  requires requires(EigenTensor& tensor) { tensor.dimension(0); }
Tensor from_eigen(EigenTensor& tensor, const Device& device = {}) {
  constexpr int rank = EigenTensor::NumIndices;
  Shape shape(rank);
  Shape strides(rank);
  int64_t step = 1;
  for (int i = 0; i < rank; ++i) {
    const int axis = int{EigenTensor::Layout} == Eigen::RowMajor ? rank - 1 - i : i;
    strides[axis] = step;
    step *= shape[axis] = tensor.dimension(axis);
  }
  return Tensor::borrow_strided(tensor.data(), shape, strides,
                                dtype_of<typename EigenTensor::Scalar>(), device);
}

/// A temporary map or block, whose memory outlives it.
template <class Derived>
  requires(!std::same_as<Derived, typename Derived::PlainObject>)
Tensor from_eigen(Eigen::DenseBase<Derived>&& view, const Device& device = {}) {
  return from_eigen(view, device);
}

template <class Mapped>
Tensor from_eigen(Eigen::TensorMap<Mapped>&& map, const Device& device = {}) {
  return from_eigen(map, device);
}

/// The tensor must be dense and channels-first, and on the host.
template <class T, int Rank>
Eigen::TensorMap<Eigen::Tensor<T, Rank, Eigen::RowMajor>> to_eigen(const Tensor& tensor) {
  if (tensor.shape().rank() != Rank || !tensor.is_dense() || !tensor.device().backend().is_host()) {
    throw InvalidArgument("Eigen needs a dense channels-first host tensor of " +
                          std::to_string(Rank) + " axes, but this is " + to_string(tensor.type()) +
                          " on " + tensor.device().name());
  }
  Eigen::DSizes<Eigen::Index, Rank> extents;
  for (int axis = 0; axis < Rank; ++axis) extents[axis] = tensor.shape()[axis];
  return {tensor.data<T>(), extents};
}

}  // namespace tarn
