#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <iosfwd>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tarn/nn/config.hpp"
#include "tarn/tensor.hpp"

namespace tarn::nn {

class AnyModule;
class Module;

namespace detail {

/// What Tarn knows of a module as a C++ object, which lets it tell misuse from use.
class Whereabouts {
 public:
  Whereabouts();
  Whereabouts(const Whereabouts& other);
  Whereabouts(Whereabouts&& other) noexcept;
  Whereabouts& operator=(const Whereabouts& other);
  Whereabouts& operator=(Whereabouts&& other) noexcept;
  ~Whereabouts();

  /// Throws if a layer with parameters is part of `model` without being one of its descendants.
  /// `bytes` is the size of the type that the caller knows it by.
  static void require_registered(const Module& model, std::size_t bytes);
  /// Hears of each call of a module by another, within the outermost one, `model`. Returns whether
  /// the callee is such a layer.
  static bool note_call(const Module& model, const Module& caller, const Module& callee);

 private:
  friend class nn::Module;
  friend class nn::AnyModule;

  /// The size of the whole object, or 0 if that is not known.
  std::size_t bytes_ = 0;
  bool is_moved_from_ = false;
  /// Made inside a `compute`, so it holds nothing that should be saved.
  bool is_temporary_;
  mutable std::atomic<bool> ran_unregistered_ = false;
};

}  // namespace detail

/// Holds a module of any type by value. Copies share weights, but not later changes to them.
class AnyModule {
 public:
  template <std::derived_from<Module> M>
  AnyModule(M module) : module_(std::make_unique<M>(std::move(module))) {
    static_cast<M&>(*module_).Module::bytes_ = sizeof(M);
    static_cast<M&>(*module_).Module::copy_ = [](const Module& held) {
      return AnyModule(static_cast<const M&>(held));
    };
  }
  AnyModule(const AnyModule& other);
  AnyModule(AnyModule&& other) noexcept;
  AnyModule& operator=(AnyModule other) noexcept;
  ~AnyModule();

  Module& operator*() { return held(); }
  const Module& operator*() const { return held(); }
  Module* operator->() { return &held(); }
  const Module* operator->() const { return &held(); }

 private:
  Module& held() const;

  std::unique_ptr<Module> module_;
};

/// What `backward` needs from one `forward`. The caller owns it.
struct Saved {
  TensorType input{};
  /// Empty until a forward pass has filled this.
  std::optional<Shape> output{};
  /// The operator that made `tensors`.
  std::optional<Op> op{};
  std::vector<Tensor> tensors{};
  std::vector<Saved> children{};

  int64_t bytes() const;
};

struct Parameter {
  std::string name;
  /// A placeholder until weights are loaded.
  Tensor value;
  /// Seeded random values lie within `spread` of `centre`.
  double spread = 1;
  double centre = 0;
  /// False for stored statistics, which are loaded and saved but not counted.
  bool learned = true;
  /// Stays f32 in a 16-bit model, as a norm's parameters must.
  bool at_least_f32 = false;
};

/// A layer or a model. It is const while it runs, so threads can share it.
class Module : private detail::Whereabouts {
 public:
  virtual ~Module() = default;

  Tensor forward(const Tensor& x) const;
  Tensor forward(const Tensor& x, Saved& saved) const;

  /// The gradient of the input, from the gradient of the output.
  Tensor backward(const Saved& saved, const Tensor& dy) const;
  /// dx = factor * dx + gradient.
  void backward(const Saved& saved, const Tensor& dy, const Tensor& dx, double factor = 0) const;

  /// Move or convert the weights.
  void to(const Device& device);
  void to(DType dtype);

  virtual std::string type() const = 0;
  virtual std::vector<Setting> settings() const { return {}; }

  /// Summaries and `compile` follow `compute` through the functions of tarn::nn. A module that
  /// touches its input in any other way gives its output shape here, and stays one step.
  virtual std::optional<Shape> output_shape(const Shape& /*input*/) const { return std::nullopt; }

  /// Empty unless the module is a child, or was otherwise put in an AnyModule.
  std::optional<AnyModule> copy() const;

  /// Its name in its parent.
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }
  /// What displays call its type: for a block of a model file, the block's name.
  std::string shown_type() const { return shown_type_.empty() ? type() : shown_type_; }
  void set_shown_type(std::string shown) { shown_type_ = std::move(shown); }

  const std::vector<AnyModule>& children() const;
  const Module& child(std::string_view name) const;
  const Tensor& parameter(std::string_view name) const;
  /// Learned values, its children's included.
  int64_t parameter_count() const;

  /// Its own and its children's parameters, with paths such as "layer1.0.conv1.weight".
  std::vector<std::pair<std::string, const Parameter*>> parameters() const;
  void each_parameter(const std::function<void(const std::string& path, Parameter&)>& visit,
                      const std::string& prefix = "");

 protected:
  Module() = default;
  Module(const Module&) = default;
  Module(Module&&) = default;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&&) = default;

  virtual Tensor compute(const Tensor& x) const = 0;
  /// A module with a backward pass overrides both of these.
  virtual Tensor compute_and_save(const Tensor& x, Saved& /*saved*/) const { return compute(x); }
  virtual void compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                                double factor) const;

  void add_child(std::string name, AnyModule child);
  void add_parameter(Parameter parameter);

 private:
  friend class AnyModule;
  friend class detail::Whereabouts;
  void require_whole() const;
  void require_weights() const;

  /// Set by AnyModule, which knows the module's real type.
  AnyModule (*copy_)(const Module&) = nullptr;
  std::string name_;
  std::string shown_type_;
  std::vector<AnyModule> children_;
  std::map<std::string, std::size_t, std::less<>> child_positions_;
  std::vector<Parameter> parameters_;
};

/// Its display, with `depth` levels of children.
std::string to_string(const Module& module, int depth = std::numeric_limits<int>::max());
std::ostream& operator<<(std::ostream& out, const Module& module);

/// A module that is made from a config, and keeps it whole.
template <class ConfigType, class Base = Module>
class Layer : public Base {
 public:
  explicit Layer(ConfigType config) : config_(std::move(config)) { config_.check(); }

  const ConfigType& config() const { return config_; }
  std::string type() const override { return ConfigType::type(); }
  std::vector<Setting> settings() const override { return config_.settings(); }

 private:
  ConfigType config_;
};

/// A layer whose config is all there is to it, with `Tensor apply(const Tensor& x) const`.
template <class ConfigType>
class PlainLayer final : public Layer<ConfigType> {
 public:
  using Layer<ConfigType>::Layer;

 private:
  Tensor compute(const Tensor& x) const override { return this->config().apply(x); }
};

}  // namespace tarn::nn
