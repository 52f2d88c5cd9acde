// Reading five attributes of each tensor from Python would be a tenth of a layer's time on the
// host.

#include <dlpack/dlpack.h>

#include <array>
#include <bit>

#include "python/src/bindings.hpp"

namespace tarn::python {
namespace {

/// DLPack's table of functions, from version 1.3 on, which is newer than Debian's header.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeApi* earlier_version;
  std::array<void*, 3> for_managed_tensors;
  int (*view)(void* tensor, DLTensor* result);
};

/// Bytes that are equal for tensors that differ only in their memory. None if one has no memory.
nb::object signature(const nb::capsule& table, const nb::tuple& tensors, bool differentiates) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  const auto& api = *static_cast<const ExchangeApi*>(table.data());
  if (api.major != 1) return nb::none();
  std::vector<int64_t> words;
  words.reserve(64);
  for (const nb::handle tensor : tensors) {
    words.push_back(std::bit_cast<int64_t>(Py_TYPE(tensor.ptr())));
    if (tensor.is_none()) continue;
    DLTensor view{};
    if (api.view(tensor.ptr(), &view) != 0) {
      PyErr_Clear();
      return nb::none();
    }
    const bool wants_gradient = differentiates && nb::cast<bool>(tensor.attr(requires_grad));
    words.insert(words.end(),
                 {std::bit_cast<int64_t>(view.device), std::bit_cast<std::int32_t>(view.dtype),
                  2 * view.ndim + (wants_gradient ? 1 : 0)});
    words.insert(words.end(), view.shape, view.shape + view.ndim);
    words.insert(words.end(), view.strides, view.strides + view.ndim);
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

}  // namespace

void bind_signature(nb::module_& module) { module.def("signature", signature); }

}  // namespace tarn::python
