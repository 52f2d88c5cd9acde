#pragma once

#include "core/src/strided.hpp"
#include "tarn/tensor.hpp"

namespace tarn {

/// What traces and tapes need of a tensor, and users do not.
struct Internals {
  using Marks = Tensor::Marks;

  static const Marks& marks(const Tensor& tensor) { return tensor.view().marks; }

  /// The same tensor with other marks. Its copies keep theirs.
  static Tensor marked(Tensor tensor, Marks marks) {
    if (tensor.view_.use_count() > 1) tensor = Tensor(tensor.view());
    tensor.view().marks = std::move(marks);
    return tensor;
  }

  /// Another view of its memory, or a placeholder of one. Nothing follows it.
  static Tensor restrided(const Tensor& tensor, Strided layout);

  /// The same for all views of one allocation.
  static const void* block(const Tensor& tensor) {
    return tensor.view().owner != nullptr ? tensor.view().owner.get() : tensor.view().data;
  }

  /// Whether no other tensor has its memory.
  static bool is_sole_holder(const Tensor& tensor) {
    return tensor.view_.use_count() == 1 && tensor.view().owner.use_count() == 1;
  }

  static Strided layout(const Tensor& tensor) { return {tensor.shape(), tensor.strides()}; }
};

}  // namespace tarn
