#pragma once

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// A module made of the children that you add.
class Container : public Module {
 public:
  void add(std::string name, AnyModule child) { add_child(std::move(name), std::move(child)); }
  /// Keeps the child's own name or, if it has none, numbers it by its position.
  void add(AnyModule child);
};

/// Runs its children in order, each on all the outputs of the one before.
class Sequential final : public Container {
 public:
  std::string type() const override { return "Sequential"; }
  std::vector<std::string> input_names() const override;
  std::vector<std::string> output_names() const override;

 private:
  Tensor compute(const Tensor& x) const override { return only(compute_all({x})); }
  Tensors compute_all(const Tensors& inputs) const override;
};

/// activation(layers(x) + shortcut(x)), where `add` appends to the layers.
class Residual final : public Container {
 public:
  std::string type() const override { return "Residual"; }

  void set_shortcut(std::string name, AnyModule shortcut);
  void set_activation(std::string name, AnyModule activation);

  std::vector<const Module*> layers() const;
  /// Null if there is none.
  const Module* shortcut() const { return at(shortcut_); }
  const Module* activation() const { return at(activation_); }

 private:
  Tensor compute(const Tensor& x) const override;

  const Module* at(std::optional<std::size_t> position) const {
    return position ? &*children()[*position] : nullptr;
  }
  void set(std::optional<std::size_t>& position, std::string name, AnyModule child);

  std::optional<std::size_t> shortcut_;
  std::optional<std::size_t> activation_;
};

/// Gives the input to every child, and joins their outputs along an axis.
class Concat final : public Container {
 public:
  explicit Concat(int64_t axis = 1) : axis_(axis) {}

  std::string type() const override { return "Concat"; }
  std::vector<Setting> settings() const override;

 private:
  Tensor compute(const Tensor& x) const override;

  int64_t axis_;
};

/// A container whose layers name where their inputs come from, and so run in any order but a cycle.
class Graph final : public Container {
 public:
  /// The name of an input or of a layer; "split:1" for one of a layer's several outputs; or
  /// nothing, for an input that a layer can do without.
  using Sources = std::vector<std::string>;

  explicit Graph(std::vector<std::string> inputs = {"x"});

  std::string type() const override { return "Graph"; }
  std::vector<std::string> input_names() const override { return inputs_; }
  std::vector<std::string> output_names() const override { return outputs_; }

  /// Without sources, a layer reads all the outputs of the one before, and the first the inputs.
  using Container::add;
  void add(std::string name, AnyModule child, Sources sources);
  /// Without this, the outputs are those of the last layer.
  void set_outputs(Sources sources) { outputs_ = std::move(sources); }

  /// Null if the child has none.
  const Sources* sources_of(const Module& child) const;
  /// The children's positions in the order in which they run. Throws on a cycle or an unknown name.
  std::vector<std::size_t> order() const;

 private:
  /// A child's position, or the count of the children for the inputs, and one or all of its
  /// outputs.
  struct Source {
    std::optional<std::size_t> maker;
    std::optional<std::size_t> output{};
  };

  Tensor compute(const Tensor& x) const override { return only(compute_all({x})); }
  Tensors compute_all(const Tensors& inputs) const override;
  /// What each child reads, and then what the graph gives.
  std::vector<std::vector<Source>> wiring() const;

  std::vector<std::string> inputs_;
  Sources outputs_;
  std::map<std::string, Sources> sources_;
};

}  // namespace tarn::nn
