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
#include <typeinfo>
#include <vector>

#include "tarn/files.hpp"
#include "tarn/nn/config.hpp"

namespace tarn {
class Tape;
}

namespace tarn::nn {

class AnyModule;
class Module;

namespace detail {

/// What only a module's own C++ type can tell.
struct Kind {
  std::size_t bytes;
  /// Null if nothing needs it.
  AnyModule (*copy)(const Module&);
};

/// What Tarn knows of a module as a C++ object, which lets it tell misuse from use.
class Whereabouts {
 public:
  Whereabouts();
  Whereabouts(const Whereabouts& other);
  Whereabouts(Whereabouts&& other) noexcept;
  Whereabouts& operator=(const Whereabouts& other);
  Whereabouts& operator=(Whereabouts&& other) noexcept;
  ~Whereabouts();

  /// Lets `module` know its type, if that is M. It is made copyable only if `Copies` says so or if
  /// it overrides what a trace or a tape must keep a copy for, since not every module can be
  /// copied.
  template <bool Copies, class M>
  static void introduce(const M& module);

  /// Throws if a layer with parameters is part of `model` without being one of its descendants.
  static void require_registered(const Module& model);
  /// Hears of each call of a module by another, within the outermost one, `model`. Returns whether
  /// the callee is such a layer.
  static bool note_call(const Module& model, const Module& caller, const Module& callee);

 private:
  friend class nn::Module;
  friend class nn::AnyModule;

  /// Null until it has been introduced. A copy is introduced afresh.
  mutable std::atomic<const Kind*> kind_ = nullptr;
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
    requires(!std::is_abstract_v<M>)
  AnyModule(M module) : module_(std::make_unique<M>(std::move(module))) {
    detail::Whereabouts::introduce<true>(static_cast<const M&>(*module_));
  }
  /// A copy of a module that another AnyModule holds, such as `*file.model` or a child.
  template <std::derived_from<Module> M>
    requires std::is_abstract_v<M>
  AnyModule(const M& held) : AnyModule(copy_of(held)) {}
  AnyModule(const AnyModule& other);
  AnyModule(AnyModule&& other) noexcept;
  AnyModule& operator=(AnyModule other) noexcept;
  ~AnyModule();

  Module& operator*() { return held(); }
  const Module& operator*() const { return held(); }
  Module* operator->() { return &held(); }
  const Module* operator->() const { return &held(); }

 private:
  static AnyModule copy_of(const Module& held);
  Module& held() const;

  std::unique_ptr<Module> module_;
};

/// A model that is passed to a function. This is how Tarn learns its C++ type.
struct WholeModel {
  template <std::derived_from<Module> M>
  WholeModel(const M& whole) : model(whole) {
    if constexpr (!std::is_abstract_v<M>) detail::Whereabouts::introduce<false>(whole);
  }

  const Module& model;
};

/// Likewise for a model that is kept and changed, so it must outlive what it is passed to.
struct ChangingModel {
  template <std::derived_from<Module> M>
  ChangingModel(M& whole) : model(whole) {
    [[maybe_unused]] const WholeModel introduced(whole);
  }

  Module& model;
};

/// What `backward` needs from one `forward`. The caller owns it.
struct Saved {
  TensorType input{};
  /// Empty until a forward pass has filled this.
  std::optional<Shape> output{};
  // These three are for a module that saves without a tape.
  std::optional<Op> op{};
  std::vector<Tensor> tensors{};
  std::vector<Saved> children{};
  std::shared_ptr<const Tape> tape{};

  int64_t bytes() const;
};

/// The state of a model in training, which the caller owns, so that the model itself stays const.
struct Training {
  /// Dropout's choices follow from these two alone. Each call adds 1 to `step`.
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  /// Running statistics by path, as the calls so far have left them. Any that are missing start
  /// from the model's own; `keep_statistics` puts them there.
  NamedTensors statistics{};
};

/// Where `initialize_weights` draws a parameter's values from.
struct Distribution {
  double centre = 0;
  /// Half the width of a uniform distribution, or the deviation of a normal one.
  double spread = 0;
  bool is_normal = false;
};

struct Parameter {
  /// If this is empty, the parameter has the path of its module.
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
  /// Without this, training starts from `centre` and `spread` too.
  std::optional<Distribution> initial{};
  /// A row of a matrix that starts at 0 all the same, as an embedding's padding does.
  std::optional<int64_t> zero_row{};
};

/// What a model says of one of its inputs, as an imported one does.
struct DeclaredInput {
  DType dtype = DType::f32;
  /// With -1 for an axis of any length. Empty if even the number of axes is free.
  std::optional<Shape> shape{};
  /// Its values decide shapes. An executable reads them at each call, and compiles for each new
  /// set.
  bool is_read = false;
};

/// A layer or a model. It is const while it runs, so threads can share it.
class Module : private detail::Whereabouts {
 public:
  virtual ~Module() = default;

  Tensor forward(const Tensor& x) const;
  /// For a module with several inputs or outputs. An input that it can do without may be undefined.
  Tensors forward_all(const Tensors& inputs) const;

  /// With batch statistics and dropout. The children of a module that runs so do too.
  Tensor forward(const Tensor& x, Training& training) const;
  Tensors forward_all(const Tensors& inputs, Training& training) const;

  /// Keeps what `backward` needs. tarn/nn/gradients.hpp has the gradients of parameters.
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

  /// In the order of `forward_all`. They are empty unless the module names them.
  virtual std::vector<std::string> input_names() const { return {}; }
  virtual std::vector<std::string> output_names() const { return {}; }
  virtual std::vector<DeclaredInput> declared_inputs() const { return {}; }

  /// Summaries, `compile` and gradients follow `compute` through everything that it does to
  /// tensors. A module that reads their memory instead gives its output shape here, and stays one
  /// step.
  virtual std::optional<Shape> output_shape(const Shape& /*input*/) const { return std::nullopt; }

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
  /// MultiModule is the base for overriding this.
  virtual Tensors compute_all(const Tensors& inputs) const;

  /// Gradients follow from `compute`. A module overrides these two only to supply its own.
  virtual Tensor compute_and_save(const Tensor& x, Saved& saved) const;
  virtual void compute_gradient(const Saved& saved, const Tensor& dy, const Tensor& dx,
                                double factor) const;

  void add_child(std::string name, AnyModule child);
  void add_parameter(Parameter parameter);
  /// If false, its children's names stay out of the paths of their parameters.
  virtual bool has_nested_paths() const { return true; }

  /// In training, gives a parameter that is not learned its value for the next call.
  void update_statistic(std::string_view name, const Tensor& value) const;
  /// The one tensor of a module that gives one.
  static Tensor only(Tensors outputs);

 private:
  friend class AnyModule;
  friend class detail::Whereabouts;
  void require_whole() const;
  void require_weights() const;
  const Parameter& find_parameter(std::string_view name) const;
  bool has_own_gradient() const;
  /// `compute`, or what stands in for it in a trace or on a tape.
  Tensor compute_as_seen(const Tensor& x) const;
  Tensor compute_untraced(const Tensor& x, const Shape& shape, const Tensor& key) const;
  Tensor compute_with_own_gradient(const Tensor& x, const std::optional<Shape>& shape) const;
  /// A copy with weights of its own, in the type and on the device of the traced `x`.
  AnyModule copy_for(const Tensor& x) const;

  std::string name_;
  std::string shown_type_;
  std::vector<AnyModule> children_;
  std::map<std::string, std::size_t, std::less<>> child_positions_;
  std::vector<Parameter> parameters_;
};

/// The base of a module with several inputs or outputs, which overrides `compute_all`.
class MultiModule : public Module {
 protected:
  Tensors compute_all(const Tensors& inputs) const override = 0;

 private:
  Tensor compute(const Tensor& x) const final { return only(compute_all({x})); }
};

template <bool Copies, class M>
void detail::Whereabouts::introduce(const M& module) {
  // An override is either out of reach, or a member of another class than Module.
  constexpr bool has_own_gradient = !requires {
    { &M::compute_gradient } -> std::same_as<decltype(&Module::compute_gradient)>;
  };
  constexpr bool has_own_shape = !requires {
    { &M::output_shape } -> std::same_as<decltype(&Module::output_shape)>;
  };
  static constexpr Kind kind{
      sizeof(M), [] {
        AnyModule (*copy)(const Module&) = nullptr;
        if constexpr (Copies ||
                      ((has_own_gradient || has_own_shape) && std::is_copy_constructible_v<M>))
          copy = [](const Module& held) { return AnyModule(static_cast<const M&>(held)); };
        return copy;
      }()};
  const Whereabouts& own = static_cast<const Module&>(module);
  if (own.kind_ == nullptr && typeid(module) == typeid(M)) own.kind_ = &kind;
}

/// Whether the module that is running on this thread is in training.
bool is_training();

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

/// Likewise, with `Tensors apply(const Tensors& inputs) const`.
template <class ConfigType>
class MultiLayer final : public Layer<ConfigType, MultiModule> {
 public:
  using Layer<ConfigType, MultiModule>::Layer;

 private:
  Tensors compute_all(const Tensors& inputs) const override { return this->config().apply(inputs); }
};

}  // namespace tarn::nn
