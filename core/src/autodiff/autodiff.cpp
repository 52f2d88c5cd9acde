#include "tarn/autodiff.hpp"

#include <algorithm>

#include "core/src/autodiff/tape.hpp"

namespace tarn {

Tensors gradients(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs) {
  Tensors outputs;
  const Tape tape([&](const Tensors& watched) { return Tensors{function(watched)}; }, inputs,
                  std::vector(inputs.size(), true), outputs);
  return laid_out_like(tape.backward({unit_gradient(outputs[0])}), inputs);
}

Tensor stop_gradient(const Tensor& x) { return unwatched(x); }

Tensors custom_gradient(const TensorFunction& function, const Tensors& inputs,
                        std::function<Tensors(const GradientCall&)> gradient) {
  Tensors plain;
  for (const Tensor& input : inputs) plain.push_back(unwatched(input));
  const bool is_followed = std::ranges::any_of(inputs, Tape::follows);
  // The tape keeps running, to notice a tensor that the function uses without taking it as an
  // input.
  Tensors outputs = function(plain);
  if (std::ranges::any_of(outputs, Tape::follows))
    throw InvalidArgument(
        "a function with a gradient of its own must take every tensor that needs one as an input");
  if (!is_followed) return outputs;
  Pullback pullback{
      plain, [gradient = std::move(gradient), count = std::ssize(inputs)](const Backward& call) {
        const auto split = call.kept.begin() + count;
        return gradient(
            {Tensors(call.kept.begin(), split), Tensors(split, call.kept.end()), call.dy});
      }};
  pullback.kept.insert(pullback.kept.end(), outputs.begin(), outputs.end());
  return Tape::record(inputs, std::move(outputs), std::move(pullback));
}

}  // namespace tarn
