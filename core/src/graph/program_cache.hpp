#pragma once

#include <tuple>

#include "core/src/bounded_cache.hpp"
#include "core/src/graph/build.hpp"

namespace tarn {

/// The device that all the inputs are on, with the first stream among them that is not the default.
Device device_for(const Tensors& inputs);

/// Runs functions as programs, each traced and built once for its inputs' types and strides.
class ProgramCache {
 public:
  ProgramCache(std::size_t capacity, const BuildOptions& options)
      : options_(options), programs_(capacity) {}

  /// `words` and `op` must tell the function from any other. Inputs and outputs may be undefined.
  Tensors run(const TensorFunction& function, const Tensors& inputs, std::vector<int64_t> words,
              const Op& op = Copy{});

 private:
  struct Entry {
    Program program;
    std::vector<bool> defined_outputs;
  };

  BuildOptions options_;
  BoundedCache<std::tuple<std::vector<int64_t>, Op>, std::shared_ptr<const Entry>> programs_;
};

}  // namespace tarn
