#pragma once

#include "core/src/graph/stateful_programs.hpp"
#include "tarn/nn/compile.hpp"

namespace tarn::nn {

/// The tensors that one step of training hands to the next.
struct Carried {
  /// The model's, in its order.
  Tensors parameters;
  /// Such as an optimiser's moments.
  NamedTensors state;
};

/// Runs compiled functions that overwrite a model's own parameters, and some state beside them.
class InPlace {
 public:
  /// How a parameter is kept.
  struct Slot {
    std::string path;
    TensorType type;
    bool is_written;
  };

  /// It assigns new values to any of the carried tensors, and returns other results.
  using Function = std::function<Tensors(Carried& carried, const Tensors& inputs)>;

  InPlace(Module& model, const Device& device, std::vector<Slot> slots,
          const CompileOptions& options, const Ranks& ranks = {});

  /// `words` must tell the function from any other.
  Tensors run(const Function& function, const Tensors& inputs, std::vector<int64_t> words);

  /// Brings the parameters to the device, each into memory that nobody else would see change.
  Tensors adopt_parameters();
  /// Dense copies of `values` on the device, laid out like `like`, with which they must agree.
  NamedTensors copied(const NamedTensors& values, const NamedTensors& like) const;
  /// Stand-ins for the parameters, with the types in which they are kept.
  Tensors placeholders() const;

  const Device& device() const { return device_; }
  StatefulPrograms& programs() { return programs_; }

  NamedTensors state;

 private:
  Tensor copied(const Tensor& values, const TensorType& type) const;

  Module& model_;
  Device device_;
  std::vector<Slot> slots_;
  /// Where this put each parameter. A reference would hide whether anyone else has one.
  std::vector<const void*> addresses_;
  StatefulPrograms programs_;
};

}  // namespace tarn::nn
