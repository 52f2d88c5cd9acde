#pragma once

#include <tuple>

#include "core/src/bounded_cache.hpp"
#include "core/src/graph/build.hpp"

namespace tarn {

/// The device that all the inputs are on, with the first stream among them that is not the default.
Device device_for(const Tensors& inputs);

Tensors only_defined(Tensors tensors);

/// Runs functions as programs, each traced and built once for its inputs' types and strides.
class ProgramCache {
 public:
  struct Entry {
    Program program;
    std::vector<bool> defined_outputs;

    /// Puts the undefined ones back.
    Tensors with_gaps(Tensors outputs) const;
  };
  /// It may assign new values to its inputs, which the program then overwrites.
  using Function = std::function<Tensors(Tensors& inputs)>;

  ProgramCache(std::size_t capacity, const BuildOptions& options)
      : options_(options), programs_(capacity) {}

  /// `words` and `op` must tell the function from any other. Inputs and outputs may be undefined.
  Tensors run(const Function& function, const Tensors& inputs, std::vector<int64_t> words,
              const Op& op = Copy{});
  /// The program that `run` would use. It takes the defined inputs.
  std::shared_ptr<const Entry> find(const Function& function, const Tensors& inputs,
                                    std::vector<int64_t> words, const Op& op = Copy{});

 private:
  std::shared_ptr<const Entry> make(const Function& function, const Tensors& inputs) const;

  BuildOptions options_;
  BoundedCache<std::tuple<std::vector<int64_t>, Op>, std::shared_ptr<const Entry>> programs_;
};

}  // namespace tarn
