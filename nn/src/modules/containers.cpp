#include "tarn/nn/containers.hpp"

#include "core/src/text.hpp"
#include "nn/src/modules/run_pool.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {
namespace {

using Chain = std::vector<const Module*>;

Chain chain_of(const Module* only) { return only != nullptr ? Chain{only} : Chain{}; }

Chain chain_of(const std::vector<AnyModule>& modules) {
  Chain chain;
  for (const AnyModule& module : modules) chain.push_back(&*module);
  return chain;
}

/// With `saved`, each module's state is appended to its children.
Tensor forward_chain(const Chain& chain, Tensor x, Saved* saved) {
  for (const Module* module : chain)
    x = saved != nullptr ? module->forward(x, saved->children.emplace_back()) : module->forward(x);
  return x;
}

void backward_chain(const Chain& chain, std::span<const Saved> saved, Tensor dy, const Tensor& dx,
                    double factor) {
  if (chain.empty()) {
    // The backward pass of a 1-cell average is the identity's, with the factor.
    const auto with_unit_axis = [](const Tensor& tensor) {
      Shape shape = tensor.shape();
      Shape strides = tensor.strides();
      shape.push_back(1);
      strides.push_back(1);
      return Tensor::borrow_strided(tensor.raw_data(), shape, strides, tensor.dtype(),
                                    tensor.device());
    };
    const Tensor target = with_unit_axis(dx);
    return run_pool_backward({pool_op({.rank = 1}, target.type()), factor}, with_unit_axis(dy), {},
                             target);
  }
  for (std::size_t i = chain.size() - 1; i > 0; --i) dy = chain[i]->backward(saved[i], dy);
  chain[0]->backward(saved[0], dy, dx, factor);
}

std::span<const Saved> saved_children(const Module& container, const Saved& saved) {
  if (saved.children.size() != container.children().size())
    throw InvalidArgument("the saved state comes from another model");
  return saved.children;
}

}  // namespace

void Container::add(AnyModule child) {
  std::string name = child->name().empty() ? std::to_string(children().size()) : child->name();
  add(std::move(name), std::move(child));
}

Tensor Sequential::compute(const Tensor& x) const {
  return forward_chain(chain_of(children()), x, nullptr);
}

Tensor Sequential::compute_and_save(const Tensor& x, Saved& saved) const {
  return forward_chain(chain_of(children()), x, &saved);
}

void Sequential::compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                                  double factor) const {
  backward_chain(chain_of(children()), saved_children(*this, saved), dy, dx, factor);
}

void Residual::set_shortcut(std::string name, AnyModule shortcut) {
  set(shortcut_, std::move(name), std::move(shortcut));
}

void Residual::set_activation(std::string name, AnyModule activation) {
  set(activation_, std::move(name), std::move(activation));
}

void Residual::set(std::optional<std::size_t>& position, std::string name, AnyModule child) {
  if (position) throw InvalidArgument(in_quotes(at(position)->name()) + " has that role already");
  add(std::move(name), std::move(child));
  position = children().size() - 1;
}

std::vector<const Module*> Residual::layers() const {
  Chain chain = chain_of(children());
  std::erase_if(
      chain, [&](const Module* module) { return module == shortcut() || module == activation(); });
  return chain;
}

Tensor Residual::run(const Tensor& x, Saved* saved) const {
  const Tensor body = forward_chain(layers(), x, saved);
  return forward_chain(chain_of(activation()),
                       nn::add(body, forward_chain(chain_of(shortcut()), x, saved)), saved);
}

void Residual::compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                                double factor) const {
  const std::span<const Saved> states = saved_children(*this, saved);
  const Chain body = layers();
  const Tensor dsum = activation() != nullptr ? activation()->backward(states.back(), dy) : dy;
  backward_chain(body, states, dsum, dx, factor);
  backward_chain(chain_of(shortcut()), states.subspan(body.size()), dsum, dx, 1);
}

std::vector<Setting> Concat::settings() const {
  if (axis_ == 1) return {};
  return {{"axis", std::to_string(axis_), "axis", std::to_string(axis_)}};
}

Tensor Concat::run(const Tensor& x, Saved* saved) const {
  std::vector<Tensor> parts;
  for (const AnyModule& branch : children()) parts.push_back(forward_chain({&*branch}, x, saved));
  return concat(parts, axis_);
}

void Concat::compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                              double factor) const {
  const std::span<const Saved> states = saved_children(*this, saved);
  const int axis = dy.shape().resolve_axis(axis_);
  int64_t begin = 0;
  for (std::size_t i = 0; i < states.size(); ++i) {
    const int64_t end = begin + states[i].output.value_or(dy.shape()).at(axis);
    children()[i]->backward(states[i], dy.slice(axis, begin, end), dx, i == 0 ? factor : 1);
    begin = end;
  }
}

}  // namespace tarn::nn
