#pragma once

// The few ways in which any function of tensors does its work. Each runs at once on real tensors,
// adds to the graph if an input is traced, and puts a pullback on the tape if that follows an
// input.

#include "core/src/graph/graph.hpp"

namespace tarn {

bool is_traced(const Tensor& tensor);

/// An operator, whose results have these types.
Tensors apply(const Op& op, const Tensors& inputs, const std::vector<TensorType>& results);

/// Copies only for a reshape that strides cannot express.
Tensor apply(const View& view, const Tensor& x);
inline Tensor reshaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : apply(Reshape{shape}, x);
}

Tensor apply(const Assemble& assemble, const Tensors& parts, const TensorType& result);

using Settings = std::vector<double>;
/// Its result must depend on nothing but its arguments. Inputs may be undefined.
using Body = Tensors (*)(const Tensors& inputs, const Settings& settings);

/// A function that is made of others. On real tensors it is compiled once for each type of input,
/// so it runs as few fused kernels. It keeps only its inputs for its gradient, which is fused
/// likewise.
Tensors composite(Body body, const Tensors& inputs, const Settings& settings = {});

/// A composite of one tensor and some numbers, from a lambda that captures nothing.
template <class Formula, class... Numbers>
Tensor formula(Formula /*type*/, const Tensor& x, Numbers... numbers) {
  const Body body = [](const Tensors& inputs, const Settings& settings) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Tensors{Formula{}(inputs[0], settings[I]...)};
    }(std::index_sequence_for<Numbers...>());
  };
  return composite(body, {x}, {static_cast<double>(numbers)...})[0];
}

/// Any action, unseen by the tape.
Tensors perform(const Node::Action& action, const Tensors& inputs,
                const std::vector<TensorType>& results);

/// Makes it an error if an index is outside `least` to `most`.
void require_indices(const Tensor& indices, int64_t least, int64_t most);
/// Throws that error, if there is one, from the least and the greatest index.
void check_extremes(const Tensor& extremes, int64_t least, int64_t most);

/// A placeholder in another type or format.
Tensor converted(const Tensor& x, const TensorType& type);

/// With a length of 1 along each axis that was broadcast.
Tensor unstretched(const Tensor& x);

}  // namespace tarn
