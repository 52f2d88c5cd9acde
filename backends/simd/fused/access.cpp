#include "backends/simd/fused/access.hpp"

#include "core/src/convert.hpp"

namespace tarn::simd::fused {
namespace {

bool has_vector_form(DType dtype) { return at_least_f32(dtype) == DType::f32; }

template <class T>
using Held = std::conditional_t<register_type(dtype_of<T>()) == DType::f32, float,
                                std::conditional_t<std::is_integral_v<T>, int64_t, double>>;

}  // namespace

Access::Access(const Shape& tile, const Shape& strides) {
  int axis = tile.rank() - 1;
  for (; axis >= 0 && (length_ == 1 || tile[axis] == 1 || strides[axis] == step_ * length_);
       --axis) {
    if (length_ == 1) step_ = strides[axis];
    length_ *= tile[axis];
  }
  for (; axis >= 0; --axis) {
    const std::size_t inner = starts_.size();
    for (std::size_t i = inner; i < inner * tile[axis]; ++i)
      starts_.push_back(starts_[i - inner] + strides[axis]);
  }
}

void Access::load(const Arithmetic& arithmetic, DType dtype, const void* from, void* to,
                  int64_t count) const {
  visit_dtype(dtype, [&]<class T>(T) {
    each_run(count, [&](int64_t offset, int64_t at, int64_t length) {
      const T* source = static_cast<const T*>(from) + offset;
      Held<T>* target = static_cast<Held<T>*>(to) + at;
      if constexpr (std::is_same_v<Held<T>, float>) {
        const auto first = convert<float>(*source);
        if (step_ == 0) return arithmetic.spread(&first, 1, length, target);
        if (step_ == 1 && has_vector_form(dtype))
          return arithmetic.widen(dtype, source, target, length);
      }
      // A bool is read as a byte, which the compiler vectorises.
      using Plain = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
      for (int64_t i = 0; i < length; ++i)
        target[i] = convert<Held<T>>(reinterpret_cast<const Plain*>(source)[i * step_]);
    });
  });
}

void Access::store(const Arithmetic& arithmetic, DType held, const void* from, DType dtype,
                   void* to, int64_t count) const {
  const auto store_as = [&]<class From>(const From* values) {
    visit_dtype(dtype, [&]<class T>(T) {
      each_run(count, [&, step = step_](int64_t offset, int64_t at, int64_t length) {
        T* target = static_cast<T*>(to) + offset;
        if constexpr (std::is_same_v<From, float>) {
          if (step == 1 && has_vector_form(dtype))
            return arithmetic.narrow(dtype, values + at, target, length);
        }
        for (int64_t i = 0; i < length; ++i) target[i * step] = convert<T>(values[at + i]);
      });
    });
  };
  if (register_type(held) == DType::f32) return store_as(static_cast<const float*>(from));
  held == DType::f64 ? store_as(static_cast<const double*>(from))
                     : store_as(static_cast<const int64_t*>(from));
}

void Access::number(int64_t first, int64_t* to, int64_t count) const {
  each_run(count, [&, step = step_](int64_t offset, int64_t at, int64_t length) {
    for (int64_t i = 0; i < length; ++i) to[at + i] = first + offset + i * step;
  });
}

}  // namespace tarn::simd::fused
