#pragma once

// One tape of pullbacks. On real tensors they compute gradients, and on traced ones they add the
// backward pass to the graph.

#include <atomic>
#include <functional>
#include <unordered_map>

#include "core/src/autodiff/kept_memory.hpp"
#include "core/src/place.hpp"
#include "tarn/tensor.hpp"

namespace tarn {

/// Memory for a gradient: dx = factor * dx + gradient.
struct Destination {
  Tensor dx{};
  double factor = 0;
};

/// What a pullback is given.
struct Backward {
  /// One for each output; undefined for integers.
  Tensors dy;
  Tensors kept;
  /// For each input, whether its gradient is wanted.
  std::vector<bool> needs;
  /// For a pullback that `writes_in_place`: if defined, where the first input's gradient goes.
  Destination into{};
};

/// From the gradients of an operation's outputs to those of its inputs.
struct Pullback {
  /// The only tensors that it holds on to.
  Tensors kept;
  std::function<Tensors(const Backward&)> run;
  bool writes_in_place = false;
};

/// What the tensors on a tape know of it.
struct Watch {
  /// Says that the tensor's memory was read, so that a result may depend on it unseen.
  void note_escape();

  std::atomic<bool> is_open = true;
  std::atomic<bool> has_escape = false;
  PlaceRef escape_place;
};

class Tape {
 public:
  /// Runs `function`, and records how its outputs depend on the inputs that are `wanted`.
  Tape(const std::function<Tensors(const Tensors&)>& function, Tensors inputs,
       const std::vector<bool>& wanted, Tensors& outputs);

  /// The gradients of the wanted inputs. If `into` is defined, the first one goes there.
  Tensors backward(const Tensors& dy, const Destination& into = {}) const;
  int64_t kept_bytes() const;

  /// Whether this thread's tape follows the tensor.
  static bool follows(const Tensor& tensor);
  /// Makes it an error to compute with the tensor that a named input of this thread's tape came
  /// from, since its gradient would miss that use.
  static void forbid(const Tensor& original, std::string_view name);
  /// Puts an operation on this thread's tape, and returns its outputs as tensors that it follows.
  static Tensors record(const Tensors& inputs, Tensors outputs, Pullback pullback);

 private:
  using Slots = std::vector<std::size_t>;
  struct Entry {
    Slots inputs;
    Slots outputs;
    Pullback pullback;
    PlaceRef place;
  };
  class Sums;

  std::size_t slot_of(const Tensor& tensor) const;
  /// Marks the tensor if it is floating-point.
  std::size_t add_slot(Tensor& tensor);
  void pull(const Entry& entry, Sums& sums) const;

  std::shared_ptr<Watch> watch_ = std::make_shared<Watch>();
  /// Null until something is kept.
  std::shared_ptr<KeptMemory> kept_;
  std::unordered_map<const void*, std::string_view> forbidden_;
  /// Of each slot.
  std::vector<TensorType> types_;
  std::vector<Device> devices_;
  std::vector<Entry> entries_;
  Slots inputs_;
  Slots outputs_;
};

/// For a scope, this thread's tape sees nothing.
class Untaped {
 public:
  Untaped();
  ~Untaped();
  Untaped(const Untaped&) = delete;
  Untaped& operator=(const Untaped&) = delete;

 private:
  Tape* tape_;
  bool was_paused_;
};

/// Returns `compute()`. If the tape follows an input, it gets that as one operation, with the
/// pullback that `differentiate(outputs)` gives.
Tensors recorded(const Tensors& inputs, const auto& compute, const auto& differentiate) {
  bool is_followed = false;
  for (const Tensor& input : inputs) is_followed |= Tape::follows(input);
  if (!is_followed) return compute();
  Tensors outputs;
  Pullback pullback;
  {
    const Untaped inside;
    outputs = compute();
    pullback = differentiate(outputs);
  }
  return Tape::record(inputs, std::move(outputs), std::move(pullback));
}

/// Likewise for one input and one output, with a pullback that keeps nothing.
Tensor recorded_linear(const Tensor& x, const auto& compute, auto transpose) {
  if (!Tape::follows(x)) return compute();
  return recorded(
      Tensors{x}, [&] { return Tensors{compute()}; },
      [&](const Tensors&) {
        return Pullback{
            {}, [transpose](const Backward& call) { return Tensors{transpose(call.dy[0])}; }};
      })[0];
}

/// Where a backward pass starts. Throws unless `value` is one floating-point number.
Tensor unit_gradient(const Tensor& value);

/// Each gradient, if defined, in its tensor's format and in memory that no other shares.
Tensors laid_out_like(Tensors gradients, const Tensors& tensors);

/// The same tensor, which no tape follows.
Tensor unwatched(Tensor tensor);

/// Adds `gradient` up along the axes that were broadcast from `shape`.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

}  // namespace tarn
