#pragma once

#include <map>

#include "core/src/threads.hpp"
#include "tarn/tensor.hpp"

namespace tarn {

/// Finds constants that programs have in common, such as weights that were packed the same way.
class SharedConstants {
 public:
  /// A tensor with the same bytes as the dense `values`, in memory that an earlier one may hold.
  Tensor share(const Tensor& values);

 private:
  ForkSafe<> mutex_;
  /// By a hash of their bytes. They live only as long as a program holds them.
  std::multimap<std::size_t, std::weak_ptr<Tensor>> known_;
};

}  // namespace tarn
