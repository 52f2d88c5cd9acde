#pragma once

#include <Eigen/Core>

#include "tarn/backend.hpp"

namespace tarn::reference {

/// Where a run of elements lies in a buffer.
struct Run {
  int64_t first = 0;
  int64_t stride = 1;
};

/// Fills `values` from a buffer of any type.
void widen(const void* buffer, DType dtype, Run run, Eigen::Ref<Eigen::ArrayXd> values);
Eigen::ArrayXd widened(const void* buffer, DType dtype, int64_t count, Run run = {});

/// Writes `values`, each rounded once.
void narrow(const Eigen::Ref<const Eigen::ArrayXd>& values, void* buffer, DType dtype,
            Run run = {});

}  // namespace tarn::reference
