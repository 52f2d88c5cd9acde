#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "tarn/device.hpp"
#include "tarn/error.hpp"

namespace tarn {

/// A strided view of memory on a device. Copies of a Tensor share that memory.
class Tensor {
 public:
  /// No tensor: only `defined()` may be called on it.
  Tensor() = default;
  /// Dense, with unset values.
  Tensor(const TensorType& type, const Device& device);

  static Tensor full(const TensorType& type, double value, const Device& device = {});
  static Tensor zeros(const Shape& shape, const Device& device = {}, DType dtype = DType::f32);
  static Tensor ones_like(const Tensor& other);
  /// Uniform in [-1, 1), then rounded to `dtype`. A seed gives the same values on every device.
  static Tensor random(const Shape& shape, const Device& device = {}, DType dtype = DType::f32,
                       std::uint64_t seed = 0);

  /// Copies row-major values.
  template <class T = float>
  static Tensor from(const Shape& shape, const std::vector<T>& values, const Device& device = {}) {
    return from_host({shape, dtype_of<T>()}, values.data(), std::ssize(values), device);
  }

  /// Uses the caller's memory, which must live until the device has finished with it.
  /// If there is an `owner`, the tensor keeps it alive.
  static Tensor borrow(void* data, const TensorType& type, const Device& device = {},
                       std::shared_ptr<void> owner = {});
  static Tensor borrow_strided(void* data, Shape shape, Shape strides, DType dtype,
                               const Device& device = {}, std::shared_ptr<void> owner = {});

  /// A shape and a type without values: a parameter not yet loaded, or the input of a summary.
  static Tensor placeholder(const TensorType& type, const Device& device = {});

  bool defined() const { return view_ != nullptr; }
  bool is_placeholder() const { return view().placeholder; }
  bool is_read_only() const { return view().read_only; }
  const Shape& shape() const { return view().shape; }
  const Shape& strides() const { return view().strides; }
  DType dtype() const { return view().dtype; }
  const Device& device() const { return view().device; }
  /// The format that the strides are closest to, which results of this tensor follow.
  MemoryFormat memory_format() const;
  TensorType type() const { return {shape(), dtype(), memory_format()}; }
  bool is_dense(MemoryFormat format = MemoryFormat::channels_first) const;
  /// Whether the ranges of addresses that the two reach have a byte in common.
  bool may_overlap(const Tensor& other) const;
  /// The same for copies of one Tensor, and different for any other.
  const void* identity() const { return view_.get(); }

  /// The first element, in the device's memory.
  void* raw_data() const;
  template <class T>
  T* data() const {
    require_dtype(dtype_of<T>());
    if (!std::is_const_v<T>) require_writable();
    return static_cast<T*>(raw_data());
  }

  /// Throws if the tensor is read-only.
  void require_writable() const;

  /// The values in row-major order, converted to T. Waits for the device.
  template <class T = float>
  std::vector<T> to_vector() const {
    std::vector<T> values(shape().elements());
    to_host(values.data(), dtype_of<T>());
    return values;
  }

  // Views, which copy nothing.
  Tensor slice(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  Tensor permute(const std::vector<int>& order) const;
  Tensor broadcast_to(const Shape& shape) const;
  /// Nothing can be written through the result or its views, and its `data` must be const.
  Tensor read_only() const;
  /// Work on the result is queued on `stream`, without waiting for work on this tensor.
  Tensor on_stream(Stream stream) const;

  // These return the same memory if it already fits, and otherwise a dense copy.
  Tensor reshape(const Shape& shape) const;
  Tensor to(const Device& device) const;
  Tensor to(DType dtype) const;
  Tensor to(MemoryFormat format) const;

  Tensor clone() const;
  /// Overwrites this view from one of the same shape and device, converting the type.
  void copy_from(const Tensor& source) const;

 private:
  struct View {
    Shape shape;
    Shape strides;
    DType dtype;
    Device device;
    void* data;
    std::shared_ptr<void> owner;
    bool placeholder = false;
    bool read_only = false;
  };

  explicit Tensor(View view) : view_(std::make_shared<const View>(std::move(view))) {}
  const View& view() const;
  Tensor restrided(Shape shape, Shape strides, int64_t offset = 0) const;
  Tensor copied_as(const TensorType& type) const;
  void require_dtype(DType wanted) const;
  static Tensor from_host(const TensorType& type, const void* values, int64_t count,
                          const Device& device);
  void to_host(void* values, DType dtype) const;

  std::shared_ptr<const View> view_;
};

/// Prints the type, shape and device, and the first values.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tarn
