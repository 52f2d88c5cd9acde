#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tarn/shape.hpp>

template <>
struct nanobind::detail::type_caster<tarn::Shape> : list_caster<tarn::Shape, std::int64_t> {};

namespace tarn::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Paths and the names in a model need not be UTF-8.
inline nb::str text(const std::string& bytes) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

void bind_model(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_signature(nb::module_& module);

}  // namespace tarn::python
