#include "backends/reference/kernels.hpp"
#include "backends/reference/values.hpp"

namespace tarn::reference {
namespace {

/// Calls `visit` with the offset of each element of y, and that of its source in x or -1.
void each_element(const Gather& op, const void* indices, const auto& visit) {
  const int64_t inner = op.inner();
  const int64_t count = op.y().shape.elements();
  for (int64_t at = 0; at < count; ++at) {
    const int64_t index =
        static_cast<const int64_t*>(indices)[op.index_per_element ? at : at / inner % op.count];
    const bool is_inside = index >= 0 && index < op.length();
    visit(at, is_inside ? (at / inner / op.count * op.length() + index) * inner + at % inner : -1);
  }
}

}  // namespace

Kernel kernel_for(const Gather& op) {
  return {"gather", [op](const Buffers& buffers) {
            visit_dtype(op.x.dtype, [&]<class T>(T) {
              each_element(op, buffers.in[1], [&](int64_t at, int64_t source) {
                static_cast<T*>(buffers.out[0])[at] =
                    source < 0 ? T{} : static_cast<const T*>(buffers.in[0])[source];
              });
            });
          }};
}

Kernel kernel_for(const ScatterAdd& op) {
  return {"scatter_add", [gather = op.forward](const Buffers& buffers) {
            const Eigen::ArrayXd dy =
                widened(buffers.in[0], gather.x.dtype, gather.y().shape.elements());
            Eigen::ArrayXd dx = Eigen::ArrayXd::Zero(gather.x.shape.elements());
            each_element(gather, buffers.in[1], [&](int64_t at, int64_t source) {
              if (source >= 0) dx[source] += dy[at];
            });
            narrow(dx, buffers.out[0], gather.x.dtype);
          }};
}

Kernel kernel_for(const Put& op) {
  return {"put", [gather = op.inverse](const Buffers& buffers) {
            visit_dtype(gather.x.dtype, [&]<class T>(T) {
              T* result = static_cast<T*>(buffers.out[0]);
              std::fill_n(result, gather.x.shape.elements(), T{});
              each_element(gather, buffers.in[1], [&](int64_t at, int64_t target) {
                if (target >= 0) result[target] = static_cast<const T*>(buffers.in[0])[at];
              });
            });
          }};
}

}  // namespace tarn::reference
