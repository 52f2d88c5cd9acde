#pragma once

// Shares host memory with Eigen, which you link yourself. The owner must outlive the view.

#include <Eigen/Core>
#include <concepts>
#include <unsupported/Eigen/CXX11/Tensor>

#include "tarn/tensor.hpp"

namespace tarn {

namespace detail {

/// Read-only if the elements are const.
template <class Scalar>
Tensor borrow_elements(Scalar* data, Shape shape, Shape strides, const Device& device) {
  const Tensor view =
      Tensor::borrow_strided(const_cast<std::remove_const_t<Scalar>*>(data), std::move(shape),
                             std::move(strides), dtype_of<Scalar>(), device);
  return std::is_const_v<Scalar> ? view.read_only() : view;
}

/// A map or a block, whose memory outlives it.
template <class T>
concept EigenView = !std::same_as<T, typename T::PlainObject>;

}  // namespace detail

/// A matrix, array, map or block, as `[rows, columns]`. Const data gives a read-only tensor.
template <class Matrix, class Plain = std::remove_cvref_t<Matrix>>
  requires requires(Matrix& matrix) { matrix.derived().rowStride(); } &&
           (std::is_lvalue_reference_v<Matrix> || detail::EigenView<Plain>)
Tensor from_eigen(Matrix&& matrix, const Device& device = {}) {
  auto& view = matrix.derived();
  return detail::borrow_elements(view.data(), {view.rows(), view.cols()},
                                 {view.rowStride(), view.colStride()}, device);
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
  return detail::borrow_elements(tensor.data(), shape, strides, device);
}

template <class Mapped>
Tensor from_eigen(Eigen::TensorMap<Mapped>&& map, const Device& device = {}) {
  return from_eigen(map, device);
}

/// The tensor must be dense and channels-first, and on the host. A read-only one needs a const T.
template <class T, int Rank,
          class Mapped = Eigen::Tensor<std::remove_const_t<T>, Rank, Eigen::RowMajor>>
Eigen::TensorMap<std::conditional_t<std::is_const_v<T>, const Mapped, Mapped>> to_eigen(
    const Tensor& tensor) {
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
