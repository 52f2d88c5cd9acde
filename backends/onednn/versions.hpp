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
using SoftmaxForward = dnnl::softmax_forward;

template <class Primitive>
auto describe(const Attributes& attributes, const auto&... arguments) {
  return typename Primitive::primitive_desc(engine(), arguments..., attributes);
}

/// For a primitive whose input and output have one layout.
template <class Primitive>
auto describe_map(const Attributes& attributes, const auto& first, const Layout& data,
                  const auto&... rest) {
  return std::apply(
      [&](auto... front) { return describe<Primitive>(attributes, front..., data, data, rest...); },
      first);
}

auto describe_backward(const Attributes& attributes, const PoolingForward::primitive_desc& forward,
                       const auto&... arguments) {
  return PoolingBackward::primitive_desc(engine(), arguments..., forward, attributes);
}

inline void append_eltwise(dnnl::post_ops& steps, dnnl::algorithm algorithm, float alpha) {
  steps.append_eltwise(algorithm, alpha, 0);
}

#else

using PoolingForward = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;
using SoftmaxForward = dnnl::softmax_v2_forward;

template <class Primitive>
auto describe(const Attributes& attributes, const auto&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            engine());
}

template <class Primitive>
auto describe_map(const Attributes& attributes, const auto& first, const Layout& data,
                  const auto&... rest) {
  return std::apply(
      [&](auto... front) { return describe<Primitive>(attributes, front..., data, rest...); },
      first);
}

auto describe_backward(const Attributes& attributes, const PoolingForward::primitive_desc& forward,
                       const auto&... arguments) {
  return PoolingBackward::primitive_desc(PoolingBackward::desc(arguments...), attributes, engine(),
                                         forward);
}

inline void append_eltwise(dnnl::post_ops& steps, dnnl::algorithm algorithm, float alpha) {
  steps.append_eltwise(1, algorithm, alpha, 0);
}

#endif

}  // namespace tarn::onednn
