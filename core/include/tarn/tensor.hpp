#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "tarn/device.hpp"
#include "tarn/error.hpp"

namespace tarn {

class Operand;
struct Watch;

/// The axes of a reduction: `1`, `{2, 3}`, or by default all. Negative ones count from the end.
struct Axes {
  Axes() = default;
  Axes(int axis) : list(std::vector<int>{axis}) {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::optional<std::vector<int>> list;
};

/// Whether reduced axes stay, with a length of 1.
enum ReducedAxes : std::uint8_t { drop_axes, keep_axes };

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
    if constexpr (std::is_same_v<T, bool>) {
      return from(shape, std::vector<std::uint8_t>(values.begin(), values.end()), device)
          .to(DType::boolean);
    } else {
      return from_host({shape, dtype_of<T>()}, values.data(), std::ssize(values), device);
    }
  }

  /// Uses the caller's memory, which must live until the device has finished with it.
  /// If there is an `owner`, the tensor keeps it alive.
  static Tensor borrow(void* data, const TensorType& type, const Device& device = {},
                       std::shared_ptr<void> owner = {});
  static Tensor borrow_strided(void* data, Shape shape, Shape strides, DType dtype,
                               const Device& device = {}, std::shared_ptr<void> owner = {});

  /// A shape and a type without values: a parameter not yet loaded, or a tensor being traced.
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
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values(
        shape().elements());
    to_host(values.data(), dtype_of<T>());
    if constexpr (std::is_same_v<T, bool>)
      return {values.begin(), values.end()};
    else
      return values;
  }

  // Views, which copy nothing.
  Tensor slice(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  Tensor permute(const std::vector<int>& order) const;
  Tensor transpose(int first, int second) const;
  Tensor flip(int axis) const;
  /// Without an axis of length 1, or with a new one.
  Tensor squeeze(int axis) const;
  Tensor unsqueeze(int axis) const;
  Tensor broadcast_to(const Shape& shape) const;
  /// Nothing can be written through the result or its views, and its `data` must be const.
  Tensor read_only() const;
  /// Work on the result is queued on `stream`, without waiting for work on this tensor.
  Tensor on_stream(Stream stream) const;

  // These return the same memory if it already fits, and otherwise a dense copy.
  /// One extent may be -1, which stands for the rest.
  Tensor reshape(const Shape& shape) const;
  Tensor to(const Device& device) const;
  Tensor to(DType dtype) const;
  Tensor to(MemoryFormat format) const;

  Tensor clone() const;
  /// Overwrites this view from one of the same shape and device, converting the type.
  void copy_from(const Tensor& source) const;

  // Reductions. Integers and bools sum in i64. NaN beats every number, and the first winner of a
  // tie has the index. Over several axes, the index is a row-major offset in them.
  Tensor sum(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;
  Tensor mean(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;
  /// Divides by the count less `correction`.
  Tensor variance(const Axes& axes = {}, ReducedAxes kept = drop_axes, double correction = 1) const;
  Tensor max(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;
  Tensor min(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;
  Tensor argmax(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;
  Tensor argmin(const Axes& axes = {}, ReducedAxes kept = drop_axes) const;

  // Element by element, with NumPy's broadcasting. Either side may be a number. Division always
  // gives floating-point, and a remainder has the divisor's sign. `&`, `|` and `!` take bools.
  friend Tensor operator+(const Operand& a, const Operand& b);
  friend Tensor operator-(const Operand& a, const Operand& b);
  friend Tensor operator*(const Operand& a, const Operand& b);
  friend Tensor operator/(const Operand& a, const Operand& b);
  friend Tensor operator%(const Operand& a, const Operand& b);
  friend Tensor operator==(const Operand& a, const Operand& b);
  friend Tensor operator!=(const Operand& a, const Operand& b);
  friend Tensor operator<(const Operand& a, const Operand& b);
  friend Tensor operator<=(const Operand& a, const Operand& b);
  friend Tensor operator>(const Operand& a, const Operand& b);
  friend Tensor operator>=(const Operand& a, const Operand& b);
  friend Tensor operator&(const Operand& a, const Operand& b);
  friend Tensor operator|(const Operand& a, const Operand& b);
  Tensor operator-() const;
  Tensor operator!() const;

 private:
  friend struct Internals;

  /// Who is following the tensor.
  struct Marks {
    /// Unless 0, the trace in which it is the value with that number.
    std::uint64_t trace = 0;
    std::size_t value = 0;
    /// Unless null, the tape on which it has that slot.
    std::shared_ptr<Watch> watch{};
    std::size_t slot = 0;
  };

  struct View {
    Shape shape;
    Shape strides;
    DType dtype;
    Device device;
    void* data;
    std::shared_ptr<void> owner;
    bool placeholder = false;
    bool read_only = false;
    mutable Marks marks{};
  };

  explicit Tensor(View view) : view_(std::make_shared<const View>(std::move(view))) {}
  const View& view() const;
  Tensor copied_as(const TensorType& type) const;
  void require_dtype(DType wanted) const;
  static Tensor from_host(const TensorType& type, const void* values, int64_t count,
                          const Device& device);
  void to_host(void* values, DType dtype) const;

  std::shared_ptr<const View> view_;
};

using Tensors = std::vector<Tensor>;

/// A tensor or a number. A number takes the type of the tensor beside it, unless it is of a higher
/// kind: an integer tensor times 0.5 is f32.
class Operand {
 public:
  Operand(Tensor given) : tensor(std::move(given)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T given)
      : kind(std::is_floating_point_v<T> ? DType::f32
             : std::is_same_v<T, bool>   ? DType::boolean
                                         : DType::i64),
        number{static_cast<double>(given),
               std::is_integral_v<T> ? static_cast<int64_t>(given) : 0} {}

  Tensor tensor;
  /// For a number.
  std::optional<DType> kind;
  Number number;
};

/// Prints the type, shape and device, and the first values.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tarn
