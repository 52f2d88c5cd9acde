#pragma once

#include <nanobind/ndarray.h>

#include <tarn/tensor.hpp>

#include "python/src/bindings.hpp"

namespace tarn::python {

using Array = nb::ndarray<nb::ro>;

/// A view of the array's memory, which the array must outlive.
Tensor borrowed(const Array& array);

/// An object with `__dlpack__`, which keeps the tensor's memory alive.
nb::ndarray<nb::array_api> shared(const Tensor& tensor);

}  // namespace tarn::python
