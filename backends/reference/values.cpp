#include "backends/reference/values.hpp"

#include "core/src/convert.hpp"

namespace tarn::reference {

void widen(const void* buffer, DType dtype, Run run, Eigen::Ref<Eigen::ArrayXd> values) {
  visit_dtype(dtype, [&]<class T>(T) {
    const T* first = static_cast<const T*>(buffer) + run.first;
    for (int64_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<double>(first[i * run.stride]);
  });
}

Eigen::ArrayXd widened(const void* buffer, DType dtype, int64_t count, Run run) {
  Eigen::ArrayXd values(count);
  widen(buffer, dtype, run, values);
  return values;
}

void narrow(const Eigen::Ref<const Eigen::ArrayXd>& values, void* buffer, DType dtype, Run run) {
  visit_dtype(dtype, [&]<class T>(T) {
    T* first = static_cast<T*>(buffer) + run.first;
    for (int64_t i = 0; i < values.size(); ++i) first[i * run.stride] = convert<T>(values[i]);
  });
}

}  // namespace tarn::reference
