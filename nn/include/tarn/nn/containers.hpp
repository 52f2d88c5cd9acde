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

/// Runs its children in order.
class Sequential final : public Container {
 public:
  std::string type() const override { return "Sequential"; }

 private:
  Tensor compute(const Tensor& x) const override;
  Tensor compute_and_save(const Tensor& x, Saved& saved) const override;
  void compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                        double factor) const override;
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
  Tensor compute(const Tensor& x) const override { return run(x, nullptr); }
  Tensor compute_and_save(const Tensor& x, Saved& saved) const override { return run(x, &saved); }
  void compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                        double factor) const override;
  Tensor run(const Tensor& x, Saved* saved) const;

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
  Tensor compute(const Tensor& x) const override { return run(x, nullptr); }
  Tensor compute_and_save(const Tensor& x, Saved& saved) const override { return run(x, &saved); }
  void compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                        double factor) const override;
  Tensor run(const Tensor& x, Saved* saved) const;

  int64_t axis_;
};

}  // namespace tarn::nn
