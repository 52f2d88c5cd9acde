#include "python/src/arrays.hpp"

#include <bit>
#include <tarn/interop/dlpack.hpp>

namespace tarn::python {

Tensor borrowed(const Array& array) {
  const DLTensor view{.data = const_cast<void*>(array.data()),
                      .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                      .ndim = static_cast<int>(array.ndim()),
                      .dtype = std::bit_cast<DLDataType>(array.dtype()),
                      .shape = const_cast<int64_t*>(array.shape_ptr()),
                      .strides = const_cast<int64_t*>(array.stride_ptr()),
                      .byte_offset = 0};
  return detail::import_tensor(view, nullptr, nullptr).read_only();
}

nb::ndarray<nb::array_api> shared(const Tensor& tensor) {
  DLManagedTensor* managed = to_dlpack(tensor);
  const nb::capsule owner(managed, [](void* held) noexcept {
    auto* self = static_cast<DLManagedTensor*>(held);
    self->deleter(self);
  });
  const DLTensor& view = managed->dl_tensor;
  const std::vector<std::size_t> shape(view.shape, view.shape + view.ndim);
  return {view.data,
          shape.size(),
          shape.data(),
          owner,
          view.strides,
          std::bit_cast<nb::dlpack::dtype>(view.dtype),
          static_cast<int>(view.device.device_type),
          view.device.device_id};
}

}  // namespace tarn::python
