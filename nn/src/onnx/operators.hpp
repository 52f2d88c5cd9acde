#pragma once

// Operators are rows of a table, with a file in operators/ for each family.

#include <span>

#include "nn/src/onnx/call.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn::onnx {

struct Operator {
  struct Default {
    std::string_view name;
    Attribute value{};
  };

  std::string_view name;
  /// A letter for each input. A `*` at the end repeats the last.
  ///   x  data                  k  its values must be known, since they decide shapes
  ///   w  a layer's weight      t  only its type and its shape matter
  ///   n  a norm's weight       s  a norm's running statistic
  std::string_view inputs;
  Results (*run)(const Call& call);
  /// A node with any other attribute is refused. A number stands for a list of it too.
  std::vector<Default> attributes{};
  /// Before this opset it meant something else.
  int64_t since = 1;

  /// The letter of that input, or 0 if there is no such input.
  char role(std::size_t input) const;
  const Attribute* default_of(std::string_view attribute) const;
};

using Operators = std::vector<Operator>;

Operators arithmetic_operators();
Operators activation_operators();
Operators shape_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators product_operators();
Operators attention_operators();
Operators window_operators();
Operators resampling_operators();
Operators norm_operators();
Operators control_operators();

/// Null if there is none.
const Operator* find_operator(std::string_view name);

// What several families need.

/// 0, 1, 2 and so on, in i64 on the host, along an axis that has `inner` axes after it.
Tensor counting(int64_t length, int inner = 0);
Shape part_of(const Shape& shape, int64_t begin, int64_t end);
Shape joined_shapes(std::initializer_list<Shape> shapes);
/// Runs a function that needs floating-point values. Integers go through f64 and back.
Tensor in_floats(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);
/// ONNX's Cast, in which integers wrap round.
Tensor cast(const Tensor& x, DType dtype);
/// Rounded towards 0.
Tensor integer_quotient(const Tensor& a, const Tensor& b);
/// For work that no operator of ours can do. A GPU waits for it, and it has no gradient.
Tensor on_host(const std::string& name, const Tensors& inputs, const TensorType& result,
               const std::function<Tensor(const Tensors&)>& function);

/// Over all the axes after the second, with the kind of `pooling`.
Tensor pool_globally(const Tensor& x, Pooling pooling);
/// The amounts before and after each axis of x, for a Pad node.
std::pair<Shape, Shape> pads_of(const Call& pad);
/// A Conv or a pooling node on `x`, with more padding before and after each axis. It is undefined
/// if that padding, which holds `filler`, is not what the node's own would be.
Tensor with_more_padding(const Call& call, const Tensor& x, const std::pair<Shape, Shape>& pads,
                         double filler);

}  // namespace tarn::nn::onnx
