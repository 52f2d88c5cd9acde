#pragma once

// Everything that differs between oneDNN 2 and 3.

#include <oneapi/dnnl/dnnl.hpp>

namespace tarn::onednn {

using Layout = dnnl::memory::desc;
using Attributes = dnnl::primitive_attr;

inline const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

#if DNNL_VERSION_MAJOR >= 3

using PoolingForward = dnnl::pooling_forward;
using PoolingBackward = dnnl::pooling_backward;

template <class Primitive>
auto describe(const Attributes& attributes, const auto&... arguments) {
  return typename Primitive::primitive_desc(engine(), arguments..., attributes);
}

template <class Primitive>
auto describe_backward(const Attributes& attributes, const auto& forward,
                       const auto&... arguments) {
  return typename Primitive::primitive_desc(engine(), arguments..., forward, attributes);
}

#else

using PoolingForward = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;

template <class Primitive>
auto describe(const Attributes& attributes, const auto&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine());
}

template <class Primitive>
auto describe_backward(const Attributes& attributes, const auto& forward,
                       const auto&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine(), forward);
}

#endif

}  // namespace tarn::onednn
