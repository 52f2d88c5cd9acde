#include "tarn/nn/containers.hpp"

#include "core/src/text.hpp"
#include "tarn/nn/functions.hpp"

namespace tarn::nn {

void Container::add(AnyModule child) {
  std::string name = child->name().empty() ? std::to_string(children().size()) : child->name();
  add(std::move(name), std::move(child));
}

Tensors Sequential::compute_all(const Tensors& inputs) const {
  Tensors values = inputs;
  for (const AnyModule& layer : children()) values = layer->forward_all(values);
  return values;
}

std::vector<std::string> Sequential::input_names() const {
  return children().empty() ? Module::input_names() : children().front()->input_names();
}

std::vector<std::string> Sequential::output_names() const {
  return children().empty() ? Module::output_names() : children().back()->output_names();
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
  std::vector<const Module*> chain;
  for (const AnyModule& each : children()) {
    if (&*each != shortcut() && &*each != activation()) chain.push_back(&*each);
  }
  return chain;
}

Tensor Residual::compute(const Tensor& x) const {
  Tensor body = x;
  for (const Module* layer : layers()) body = layer->forward(body);
  const Tensor sum = nn::add(body, shortcut() != nullptr ? shortcut()->forward(x) : x);
  return activation() != nullptr ? activation()->forward(sum) : sum;
}

std::vector<Setting> Concat::settings() const {
  if (axis_ == 1) return {};
  return {{"axis", std::to_string(axis_), "axis", std::to_string(axis_)}};
}

Tensor Concat::compute(const Tensor& x) const {
  Tensors parts;
  for (const AnyModule& branch : children()) parts.push_back(branch->forward(x));
  return concat(parts, axis_);
}

}  // namespace tarn::nn
