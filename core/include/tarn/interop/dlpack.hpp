#pragma once

// Shares memory with PyTorch, NumPy, CuPy and others. Needs DLPack's header.

#include <dlpack/dlpack.h>

#include <concepts>

#include "tarn/tensor.hpp"

namespace tarn {

inline DLDataType to_dlpack(DType dtype) {
  // DLPack names this code from version 0.8 on.
  constexpr int bool_code = 6;
  const int code = dtype == DType::boolean ? bool_code
                                           : int{dtype == DType::bf16 ? kDLBfloat
                                                 : is_floating(dtype) ? kDLFloat
                                                 : dtype == DType::u8 ? kDLUInt
                                                                      : kDLInt};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

namespace detail {

template <class Managed>
Managed* export_tensor(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    Managed managed{};
  };
  const std::string& name = tensor.device().name();
  const bool on_host = tensor.device().backend().is_host();
  if (!on_host && name != "cuda" && !name.starts_with("cuda:"))
    throw Unsupported("DLPack has no name for the device " + name);
  tensor.device().synchronize();

  auto owner = std::make_unique<Export>(Export{tensor});
  DLTensor& view = owner->managed.dl_tensor;
  view.data = tensor.raw_data();
  view.device = {on_host ? kDLCPU : kDLCUDA,
                 name.starts_with("cuda:") ? std::stoi(name.substr(5)) : 0};
  view.ndim = tensor.shape().rank();
  view.dtype = to_dlpack(tensor.dtype());
  view.shape = const_cast<int64_t*>(tensor.shape().data());
  view.strides = const_cast<int64_t*>(tensor.strides().data());
  owner->managed.manager_ctx = owner.get();
  owner->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &owner.release()->managed;
}

template <class Managed>
std::shared_ptr<Managed> take(Managed* managed) {
  if (managed == nullptr) throw InvalidArgument("the DLPack tensor is null");
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

inline Tensor import_tensor(const DLTensor& view, const std::shared_ptr<void>& owner,
                            Stream stream) {
  const auto place = view.device.device_type;
  const bool on_host = place == kDLCPU || place == kDLCUDAHost;
  if (!on_host && place != kDLCUDA && place != kDLCUDAManaged)
    throw Unsupported("only CPU and CUDA tensors come in through DLPack");
  const Device device =
      on_host ? Device()
              : Device("cuda:" + std::to_string(view.device.device_id)).on_stream(stream);
  // The producer may reuse the memory as soon as it has it back.
  const std::shared_ptr<void> patient_owner(nullptr, [owner, device](void*) {
    try {
      device.synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): at exit, CUDA may be gone already.
    }
  });

  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32, DType::i64,
                            DType::u8, DType::i8, DType::boolean}) {
    const DLDataType known = to_dlpack(dtype);
    if (view.dtype.code != known.code || view.dtype.bits != known.bits || view.dtype.lanes != 1)
      continue;
    const Shape shape(view.shape, view.shape + view.ndim);
    const Shape strides = view.strides != nullptr ? Shape(view.strides, view.strides + view.ndim)
                                                  : TensorType{shape}.strides();
    return Tensor::borrow_strided(static_cast<std::byte*>(view.data) + view.byte_offset, shape,
                                  strides, dtype, device, patient_owner);
  }
  throw Unsupported(
      "the DLPack tensor's type is none of f32, f64, f16, bf16, i32, i64, u8, i8 and bool");
}

}  // namespace detail

/// The result keeps the memory alive until its deleter is called. This waits for queued work.
/// The struct cannot mark a tensor as read-only, so it takes none that is.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  tensor.require_writable();
  return detail::export_tensor<DLManagedTensor>(tensor);
}

/// Takes ownership, even if it throws. Work on a GPU tensor is queued on `stream`, which must
/// outlive it: freeing the tensor waits for that work. Managed memory becomes a GPU tensor.
inline Tensor from_dlpack(DLManagedTensor* managed, Stream stream = nullptr) {
  const auto owner = detail::take(managed);
  return detail::import_tensor(owner->dl_tensor, owner, stream);
}

#ifdef DLPACK_MAJOR_VERSION

// The same for the struct of DLPack 1, which carries the read-only flag both ways.

inline DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* managed = detail::export_tensor<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

/// A template, so that `from_dlpack(nullptr)` still names one function.
template <std::same_as<DLManagedTensorVersioned> Managed>
Tensor from_dlpack(Managed* managed, Stream stream = nullptr) {
  const auto owner = detail::take(managed);
  if (owner->version.major != DLPACK_MAJOR_VERSION) {
    throw Unsupported("the DLPack tensor has major version " +
                      std::to_string(owner->version.major) + ", but this program was built for " +
                      std::to_string(DLPACK_MAJOR_VERSION));
  }
  const Tensor tensor = detail::import_tensor(owner->dl_tensor, owner, stream);
  return (owner->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0 ? tensor.read_only() : tensor;
}

#endif

}  // namespace tarn
