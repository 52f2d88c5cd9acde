// The ways in which a module runs.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/program_cache.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/ops/pool.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/modules/running.hpp"
#include "tarn/nn/containers.hpp"

namespace tarn::nn {
namespace {

/// A callback's inputs. In training it gets a key last, with which `Bindings` brings the mode back.
Tensors with_key(Tensors inputs, const Tensor& key) {
  if (key.defined()) inputs.push_back(key);
  return inputs;
}

Tensor key_among(const Tensors& inputs, std::size_t others) {
  return inputs.size() > others ? inputs.back() : Tensor();
}

}  // namespace

Tensor Module::forward(const Tensor& x) const {
  return run_as(*this, [&] {
    if (!x.is_placeholder() && Trace::active() == nullptr) require_weights();
    return compute_as_seen(x);
  });
}

Tensors Module::forward_all(const Tensors& inputs) const {
  return run_as(*this, [&] {
    if (Trace::active() == nullptr) require_weights();
    return has_own_gradient() ? Module::compute_all(inputs) : compute_all(inputs);
  });
}

Tensor Module::forward(const Tensor& x, Training& training) const {
  return only(forward_all({x}, training));
}

Tensors Module::forward_all(const Tensors& inputs, Training& training) const {
  if (Trace::active() != nullptr)
    throw Unsupported(
        "a traced call cannot update a Training; pass that to value_and_grad instead");
  const Parameters all = parameters();
  const Bindings bindings(all, current_values(all, &training),
                          key_of(training, device_for(inputs)));
  Tensors outputs = forward_all(inputs);
  advance(training, all, bindings.statistics(all));
  return outputs;
}

Tensors Module::compute_all(const Tensors& inputs) const {
  if (inputs.size() != 1)
    throw InvalidArgument(fmt::format("it takes one input, but got {}", inputs.size()));
  return {compute_as_seen(inputs[0])};
}

Tensor Module::only(Tensors outputs) {
  if (outputs.size() != 1)
    throw InvalidArgument(fmt::format("it has {} outputs; call forward_all", outputs.size()));
  return std::move(outputs[0]);
}

Tensor Module::compute_as_seen(const Tensor& x) const {
  const std::optional<Shape> shape = x.is_placeholder() ? output_shape(x.shape()) : std::nullopt;
  return shape || has_own_gradient() ? compute_with_own_gradient(x, shape) : compute(x);
}

// Tarn may never have been told the module's type, and ignoring an override would give a wrong
// gradient. So this reads the virtual table, which the Itanium C++ ABI lays out on every Linux.
bool Module::has_own_gradient() const {
  const auto entry = [](const Module& module) {
    const std::size_t offset =
        std::bit_cast<std::array<std::size_t, 2>>(&Module::compute_gradient)[0];
    return (*reinterpret_cast<const void* const* const*>(&module))[offset / sizeof(void*)];
  };
  static const void* const inherited = entry(Sequential());
  return entry(*this) != inherited;
}

AnyModule Module::copy_for(const Tensor& x) const {
  AnyModule own = *this;
  if (is_floating(x.dtype())) own->to(x.dtype());
  own->to(x.device());
  own->each_parameter([](const std::string&, Parameter& each) { each.value = each.value.clone(); });
  return own;
}

Tensor Module::compute_untraced(const Tensor& x, const Shape& shape, const Tensor& key) const {
  const TensorType type{shape, x.dtype()};
  Callback callback{"module", nullptr};
  if (is_traced(x) && Trace::active()->with_values) {
    if (is_training() && !parameters().empty())
      throw Unsupported(
          "in training, a module with its own output_shape() is compiled only if it has no "
          "parameters");
    callback.function = [own = copy_for(x), type,
                         place = AtPlace::current()](const Tensors& inputs) {
      const Bindings mode({}, {}, key_among(inputs, 1));
      const Tensor y = run_as(*own, [&] { return own->compute(inputs[0]); });
      if (y.shape() != type.shape || y.dtype() != type.dtype) {
        throw InvalidArgument(
            fmt::format("{} returned {}, but must return {} when compiled: its output_shape(), in "
                        "the input's type",
                        place->text, to_string(y.type()), to_string(type)));
      }
      return Tensors{y};
    };
  }
  return perform(callback, with_key({x}, key), {type})[0];
}

/// The tape gets the whole module as one operation, whose pullback is `backward`.
Tensor Module::compute_with_own_gradient(const Tensor& x, const std::optional<Shape>& shape) const {
  Tensors inputs{x};
  for (const auto& [path, parameter] : parameters())
    inputs.push_back(Bindings::value_of(*parameter));
  const bool saves = std::ranges::any_of(inputs, Tape::follows) && !x.is_placeholder();
  Saved saved{.input = x.type()};
  const Tensor key = is_training() ? Bindings::next_key(x.shape().elements()) : Tensor();
  const auto run = [&] {
    if (shape) return Tensors{compute_untraced(x, *shape, key)};
    // With the very key that a compiled backward pass runs it with again.
    std::optional<Bindings> mode;
    if (key.defined() && inputs.size() == 1) mode.emplace(Parameters(), Tensors(), key);
    return Tensors{saves ? compute_and_save(unwatched(x), saved) : compute(x)};
  };
  const auto differentiate = [&](const Tensors& outputs) {
    saved.output = outputs[0].shape();
    return Pullback{
        {saves ? Tensor() : x},
        [own = saves ? AnyModule(*this) : copy_for(x), saved, key](const Backward& call) {
          if (std::ranges::count(call.needs, true) > (call.needs[0] ? 1 : 0)) {
            throw Unsupported(
                "it has its own compute_gradient() or output_shape(), which give its "
                "parameters no gradient; use custom_gradient in compute()");
          }
          if (!call.kept[0].defined()) return Tensors{own->backward(saved, call.dy[0])};
          const auto both_passes = [own](const Tensors& given) {
            const Bindings mode({}, {}, key_among(given, 2));
            Saved fresh;
            own->forward(given[0], fresh);
            return Tensors{own->backward(fresh, given[1])};
          };
          return perform(Callback{"module backward", both_passes},
                         with_key({call.kept[0], call.dy[0]}, key), {saved.input});
        }};
  };
  return recorded(inputs, run, differentiate)[0];
}

int64_t Saved::bytes() const {
  int64_t total = tape != nullptr ? tape->kept_bytes() : 0;
  for (const Tensor& tensor : tensors) total += tensor.type().bytes();
  for (const Saved& child : children) total += child.bytes();
  return total;
}

Tensor Module::forward(const Tensor& x, Saved& saved) const {
  return run_as(*this, [&] {
    require_weights();
    Saved fresh{.input = x.type()};
    Tensor y = compute_and_save(x, fresh);
    fresh.output = y.shape();
    saved = std::move(fresh);
    return y;
  });
}

Tensor Module::compute_and_save(const Tensor& x, Saved& saved) const {
  Tensors outputs;
  saved.tape = std::make_shared<const Tape>(
      [&](const Tensors& inputs) { return Tensors{compute(inputs[0])}; }, Tensors{x},
      std::vector{true}, outputs);
  return std::move(outputs[0]);
}

Tensor Module::backward(const Saved& saved, const Tensor& dy) const {
  Tensor dx(saved.input, dy.device());
  backward(saved, dy, dx);
  return dx;
}

void Module::backward(const Saved& saved, const Tensor& dy, const Tensor& dx, double factor) const {
  run_as(*this, [&] {
    if (!saved.output) throw InvalidArgument("nothing was saved; call forward(x, saved) first");
    if (dy.shape() != *saved.output) {
      throw InvalidArgument(fmt::format("the gradient has shape {}, but the output had {}",
                                        to_string(dy.shape()), to_string(*saved.output)));
    }
    if (dx.shape() != saved.input.shape) {
      throw InvalidArgument(fmt::format("dx has shape {}, but the input had {}",
                                        to_string(dx.shape()), to_string(saved.input.shape)));
    }
    dx.require_writable();
    // A value with several readers has dy read again after dx has been written.
    compute_gradient(saved, dy.may_overlap(dx) ? dy.clone() : dy, dx, factor);
    return dx;
  });
}

void Module::compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                              double factor) const {
  if (const Pool* pool = saved.op ? std::get_if<Pool>(&*saved.op) : nullptr) {
    run_pool_backward(*pool, dy, saved.tensors.empty() ? Tensor() : saved.tensors[0], {dx, factor});
    return;
  }
  if (saved.tape == nullptr)
    throw Unsupported(
        "it overrides compute_and_save() but not compute_gradient(), or the saved state comes from "
        "another layer");
  if (!is_floating(saved.input.dtype))
    throw InvalidArgument(
        fmt::format("an input of {} has no gradient", to_string(saved.input.dtype)));
  saved.tape->backward({dy}, {dx, factor});
}

}  // namespace tarn::nn
