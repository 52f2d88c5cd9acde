#pragma once

// Shares memory with PyTorch, NumPy, CuPy and others. Needs DLPack's header.

#include <dlpack/dlpack.h>

#include "tarn/tensor.hpp"

namespace tarn {

inline DLDataType to_dlpack(DType dtype) {
  const DLDataTypeCode code = dtype == DType::bf16 ? kDLBfloat
                              : is_floating(dtype) ? kDLFloat
                              : dtype == DType::u8 ? kDLUInt
                                                   : kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// The result keeps the memory alive until its deleter is called. This waits for queued work.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  struct Export {
    Tensor tensor;
    DLManagedTensor managed{};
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
  owner->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
  };
  return &owner.release()->managed;
}

/// Takes ownership, even if it throws. Work on a GPU tensor is queued on `stream`, which must
/// outlive it: freeing the tensor waits for that work.
inline Tensor from_dlpack(DLManagedTensor* managed, Stream stream = nullptr) {
  if (managed == nullptr) throw InvalidArgument("the DLPack tensor is null");
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& view = managed->dl_tensor;
  const bool on_host = view.device.device_type == kDLCPU || view.device.device_type == kDLCUDAHost;
  if (!on_host && view.device.device_type != kDLCUDA)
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

  for (const DType dtype :
       {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32, DType::i64, DType::u8}) {
    const DLDataType known = to_dlpack(dtype);
    if (view.dtype.code != known.code || view.dtype.bits != known.bits || view.dtype.lanes != 1)
      continue;
    const Shape shape(view.shape, view.shape + view.ndim);
    const Shape strides = view.strides != nullptr ? Shape(view.strides, view.strides + view.ndim)
                                                  : TensorType{shape}.strides();
    return Tensor::borrow_strided(static_cast<std::byte*>(view.data) + view.byte_offset, shape,
                                  strides, dtype, device, patient_owner);
  }
  throw Unsupported("the DLPack tensor's type is none of f32, f64, f16, bf16, i32, i64 and u8");
}

}  // namespace tarn
