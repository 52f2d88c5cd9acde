#include "core/src/autodiff/tape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "core/src/graph/apply.hpp"
#include "core/src/internals.hpp"
#include "core/src/text.hpp"

namespace tarn {
namespace {

constexpr std::size_t no_slot = -1;

constinit thread_local Tape* active = nullptr;
/// Whether it is Tarn itself that reads a tensor's memory on this thread.
constinit thread_local bool is_paused = false;

}  // namespace

void Watch::note_escape() {
  if (is_open && !is_paused && !has_escape.exchange(true)) escape_place = AtPlace::current();
}

Untaped::Untaped()
    : tape_(std::exchange(active, nullptr)), was_paused_(std::exchange(is_paused, true)) {}

Untaped::~Untaped() {
  active = tape_;
  is_paused = was_paused_;
}

Tensor unwatched(Tensor tensor) {
  if (!tensor.defined() || Internals::marks(tensor).watch == nullptr) return tensor;
  Internals::Marks marks = Internals::marks(tensor);
  marks.watch = nullptr;
  return Internals::marked(std::move(tensor), std::move(marks));
}

Tape::Tape(const std::function<Tensors(const Tensors&)>& function, Tensors inputs,
           const std::vector<bool>& wanted, Tensors& outputs) {
  if (active != nullptr)
    throw Unsupported("gradients cannot be taken inside a function that is being differentiated");
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inputs_.push_back(wanted[i] ? add_slot(inputs[i]) : no_slot);
  {
    const Untaped restores_afterwards;
    active = this;
    is_paused = false;
    outputs = function(inputs);
  }
  watch_->is_open = false;
  for (const Tensor& output : outputs) outputs_.push_back(slot_of(output));
}

std::size_t Tape::slot_of(const Tensor& tensor) const {
  return tensor.defined() && Internals::marks(tensor).watch == watch_
             ? Internals::marks(tensor).slot
             : no_slot;
}

std::size_t Tape::add_slot(Tensor& tensor) {
  if (!tensor.defined() || !is_floating(tensor.dtype())) return no_slot;
  Internals::Marks marks = Internals::marks(tensor);
  marks.watch = watch_;
  marks.slot = types_.size();
  types_.push_back(tensor.type());
  devices_.push_back(tensor.device());
  tensor = Internals::marked(std::move(tensor), std::move(marks));
  return types_.size() - 1;
}

bool Tape::follows(const Tensor& tensor) {
  if (active == nullptr) return false;
  if (const auto found = active->forbidden_.find(tensor.identity());
      found != active->forbidden_.end()) {
    throw Unsupported(
        fmt::format("the parameter {} is used through a copy, which gets no gradient; read it with "
                    "parameter() or weights(), or clone it to make it a constant",
                    in_quotes(found->second)));
  }
  return active->slot_of(tensor) != no_slot;
}

void Tape::forbid(const Tensor& original, std::string_view name) {
  active->forbidden_[original.identity()] = name;
}

Tensors Tape::record(const Tensors& inputs, Tensors outputs, Pullback pullback) {
  Entry entry{{}, {}, std::move(pullback), AtPlace::current()};
  for (const Tensor& input : inputs) entry.inputs.push_back(active->slot_of(input));
  for (Tensor& output : outputs) entry.outputs.push_back(active->add_slot(output));
  if (std::ranges::count(entry.outputs, no_slot) == std::ssize(outputs)) return outputs;
  for (const Tensor& kept : entry.pullback.kept) {
    if (active->kept_ == nullptr) active->kept_ = KeptMemory::make();
    active->kept_->add(kept);
  }
  active->entries_.push_back(std::move(entry));
  return outputs;
}

int64_t Tape::kept_bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) {
    for (const Tensor& tensor : entry.pullback.kept)
      bytes += tensor.defined() ? tensor.type().bytes() : 0;
  }
  return bytes;
}

/// The gradient of each slot so far.
class Tape::Sums {
 public:
  Sums(const Tape& tape, Destination into, Stream stream)
      : tape_(tape),
        gradients_(tape.types_.size()),
        is_own_(gradients_.size()),
        into_(std::move(into)),
        stream_(stream) {}

  Stream stream() const { return stream_; }
  bool has(std::size_t slot) const { return slot != no_slot && gradients_[slot].defined(); }

  Tensor take(std::size_t slot) {
    if (slot == no_slot) return {};
    if (has(slot)) return std::exchange(gradients_[slot], {});
    const TensorType& type = tape_.types_[slot];
    return Tensor::zeros({}, tape_.devices_[slot].on_stream(stream_), type.dtype)
        .broadcast_to(type.shape);
  }

  void add(std::size_t slot, const Tensor& gradient) {
    const TensorType& type = tape_.types_[slot];
    if (gradient.shape() != type.shape) {
      throw InvalidArgument(fmt::format("the gradient has shape {}, but its tensor had {}",
                                        to_string(gradient.shape()), to_string(type.shape)));
    }
    is_own_[slot] = has(slot);
    gradients_[slot] =
        has(slot) ? gradients_[slot] + gradient.to(type.dtype) : gradient.to(type.dtype);
  }

  /// Where a pullback may write: a sum that nothing else shares, or else the caller's memory.
  Destination destination(std::size_t slot) {
    if (has(slot))
      return is_own_[slot] && !gradients_[slot].is_placeholder() ? Destination{gradients_[slot], 1}
                                                                 : Destination{};
    return slot == tape_.inputs_[0] ? std::exchange(into_, {}) : Destination{};
  }

  void set_own(std::size_t slot, Tensor gradient) {
    gradients_[slot] = std::move(gradient);
    is_own_[slot] = true;
  }

  /// What is left of the caller's destination: its factor is 0 once a pullback has applied it.
  double factor_left() const { return into_.factor; }

 private:
  const Tape& tape_;
  Tensors gradients_;
  std::vector<bool> is_own_;
  Destination into_;
  Stream stream_;
};

void Tape::pull(const Entry& entry, Sums& sums) const {
  Backward call;
  for (const std::size_t slot : entry.outputs) call.dy.push_back(sums.take(slot));
  for (const Tensor& kept : entry.pullback.kept)
    call.kept.push_back(kept.defined() ? kept.on_stream(sums.stream()) : kept);
  for (const std::size_t slot : entry.inputs) call.needs.push_back(slot != no_slot);
  const bool in_place = entry.pullback.writes_in_place && call.needs[0];
  if (in_place) call.into = sums.destination(entry.inputs[0]);

  const Tensors gradients = entry.pullback.run(call);
  for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
    if (!call.needs[i]) continue;
    if (i >= gradients.size() || !gradients[i].defined())
      throw InvalidArgument(fmt::format("no gradient was given for input {}", i));
    if (i == 0 && in_place && (call.into.dx.defined() || !sums.has(entry.inputs[0])))
      sums.set_own(entry.inputs[0], gradients[0]);
    else
      sums.add(entry.inputs[i], gradients[i]);
  }
}

Tensors Tape::backward(const Tensors& dy, const Destination& into) const {
  if (active != nullptr)
    throw Unsupported("gradients cannot be taken inside a function that is being differentiated");
  if (watch_->has_escape) {
    at_place(watch_->escape_place, [] {
      throw Unsupported(
          "it reads or writes a tensor's memory, so it has no gradient; give it one with "
          "custom_gradient or compute_gradient, or read stop_gradient(x) instead");
    });
  }
  if (kept_ != nullptr && kept_->was_overwritten())
    throw InvalidArgument(
        "a tensor that the gradient needs was overwritten after the forward pass used it; write to "
        "a clone instead");
  const auto first = std::ranges::find_if(dy, &Tensor::defined);
  Sums sums(*this, into, first == dy.end() ? nullptr : first->device().stream());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i] != no_slot && dy[i].defined()) sums.add(outputs_[i], dy[i]);
  }
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (std::ranges::any_of(entry.outputs, [&](std::size_t slot) { return sums.has(slot); }))
      at_place(entry.place, [&] { pull(entry, sums); });
  }
  Tensors gradients;
  for (const std::size_t slot : inputs_) gradients.push_back(sums.take(slot));
  if (into.dx.defined() && gradients[0].identity() != into.dx.identity()) {
    const Tensor dx = into.dx.on_stream(sums.stream());
    dx.copy_from(sums.factor_left() == 0 ? gradients[0] : gradients[0] + dx * sums.factor_left());
  }
  return gradients;
}

Tensor unit_gradient(const Tensor& value) {
  if (value.shape().elements() != 1 || !is_floating(value.dtype()))
    throw InvalidArgument(
        "a gradient is that of one floating-point number, but the function gave " +
        to_string(value.type()));
  return Tensor::ones_like(value);
}

Tensors laid_out_like(Tensors gradients, const Tensors& tensors) {
  std::unordered_set<const void*> blocks;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Tensor& gradient = gradients[i];
    if (!gradient.defined()) continue;
    gradient = gradient.to(tensors[i].memory_format());
    if (!gradient.is_placeholder() && !blocks.insert(Internals::block(gradient)).second)
      gradient = gradient.clone();
  }
  return gradients;
}

Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const int added = gradient.shape().rank() - shape.rank();
  std::vector<int> axes;
  for (int axis = 0; axis < gradient.shape().rank(); ++axis) {
    if (gradient.shape()[axis] != 1 && (axis < added || shape[axis - added] == 1))
      axes.push_back(axis);
  }
  return reshaped(axes.empty() ? gradient : gradient.sum(axes, keep_axes), shape);
}

}  // namespace tarn
