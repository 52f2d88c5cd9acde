#include <fmt/ranges.h>

#include <algorithm>

#include "core/src/bounded_cache.hpp"
#include "core/src/graph/build.hpp"
#include "core/src/graph/program_cache.hpp"
#include "core/src/graph/shared_constants.hpp"
#include "nn/src/compile/build_options.hpp"
#include "nn/src/compile/traced_model.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

using Types = std::vector<TensorType>;

/// What a program is made for, besides the types of its inputs.
struct Particulars {
  /// The positions of the inputs that are left out.
  std::vector<int> gaps{};
  /// On the host, the inputs that are read at the call. The others are undefined.
  Tensors read{};

  std::string key() const {
    std::string bytes = fmt::format("{}", gaps);
    for (const Tensor& each : only_defined(read))
      bytes.append(static_cast<const char*>(each.raw_data()), each.type().bytes());
    return bytes;
  }
};

bool reads_inputs(const Module& model) {
  return std::ranges::any_of(model.declared_inputs(), &DeclaredInput::is_read);
}

tarn::Graph graph_for(const Module& model, const Device& device, const Types& inputs,
                      bool with_values, const Particulars& particulars = {}) {
  if (with_values) {
    require_all_weights(model);
    // Weights may still be on their way on one stream, and the result serves every stream.
    device.synchronize();
  }
  TracedModel traced(model, inputs, device, with_values, particulars.gaps, particulars.read);
  if (traced.error) std::rethrow_exception(traced.error);
  return std::move(traced.graph);
}

Code code_for(tarn::Graph graph, const Device& device, const Types& inputs,
              const BuildOptions& options) {
  std::vector<Shape> strides;
  for (const TensorType& type : inputs) strides.push_back(type.strides());
  return build(std::move(graph), strides, device, options);
}

std::vector<Step> steps_of(const Code& code) {
  std::vector<Step> steps;
  steps.reserve(code.launches.size());
  for (const Launch& launch : code.launches)
    steps.push_back({launch.place != nullptr ? launch.place->row : 0, launch.kernel});
  return steps;
}

Types types_of(const Tensors& tensors) {
  Types types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

std::string describe(const Types& types) {
  std::vector<std::string> words;
  for (const TensorType& type : types) words.push_back(to_string(type));
  return fmt::format("{}", fmt::join(words, ", "));
}

/// What an executable for any inputs needs to compile again.
struct Source {
  AnyModule model;
  CompileOptions options;
  std::vector<DeclaredInput> declared = model->declared_inputs();
  SharedConstants constants{};
  BoundedCache<std::pair<Types, std::string>, Executable> compiled{32};
};

}  // namespace

/// It has either a program for its inputs, or a source.
struct Executable::State {
  Device device;
  Types inputs;
  std::unique_ptr<const Program> program;
  std::unique_ptr<Source> source;

  static Executable fixed(tarn::Graph graph, const Device& device, const Types& inputs,
                          const CompileOptions& options, SharedConstants* shared = nullptr) {
    BuildOptions building = build_options(options);
    building.shared = shared;
    auto program =
        std::make_unique<const Program>(code_for(std::move(graph), device, inputs, building));
    return Executable(
        std::make_shared<const State>(State{device, inputs, std::move(program), nullptr}));
  }

  Executable from_source(const Types& types, const Particulars& particulars) const {
    return source->compiled.get(std::pair(types, particulars.key()), [&] {
      return fixed(graph_for(*source->model, device, types, true, particulars), device, types,
                   source->options, &source->constants);
    });
  }

  Executable for_call(const Tensors& all) const {
    Particulars particulars;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!all[i].defined())
        particulars.gaps.push_back(static_cast<int>(i));
      else if (i < source->declared.size() && source->declared[i].is_read)
        particulars.read.push_back(all[i].to(Device()).to(MemoryFormat::channels_first));
      else
        particulars.read.emplace_back();
    }
    return from_source(types_of(only_defined(all)), particulars);
  }

  const Program& fixed_program() const {
    if (source != nullptr && reads_inputs(*source->model))
      throw Unsupported(
          "the model's kernels depend on the values of its inputs, so they cannot be listed or "
          "timed");
    if (program == nullptr)
      throw InvalidArgument(
          "this executable takes inputs of any size; ask for_inputs() for the one that you mean");
    return *program;
  }

  /// In the formats that the program reads.
  Tensors accepted(Tensors given) const {
    const Device here = device_for(given);
    Types types = types_of(given);
    for (std::size_t i = 0; i < std::min(types.size(), inputs.size()); ++i)
      types[i].format = inputs[i].format;
    if (types != inputs || !here.shares_memory_with(device)) {
      throw InvalidArgument(
          fmt::format("the input is {} on {}, but the model was compiled for {} on {}",
                      describe(types_of(given)), here.name(), describe(inputs), device.name()));
    }
    for (std::size_t i = 0; i < given.size(); ++i)
      given[i] = given[i].on_stream(here.stream()).to(inputs[i].format);
    return given;
  }
};

const Executable::State& Executable::state() const {
  if (state_ == nullptr) throw InvalidArgument("this executable was moved from");
  return *state_;
}

Tensor Executable::forward(const Tensor& x) const {
  Tensors outputs = forward_all({x});
  if (outputs.size() != 1)
    throw InvalidArgument(
        fmt::format("the model has {} outputs; call forward_all", outputs.size()));
  return std::move(outputs[0]);
}

Tensors Executable::forward_all(const Tensors& inputs) const {
  if (state().source == nullptr)
    return state().program->run(state().accepted(inputs), device_for(inputs));
  return state().for_call(inputs).forward_all(only_defined(inputs));
}

Executable Executable::for_inputs(const Types& inputs) const {
  if (state().source != nullptr)
    return reads_inputs(*state().source->model) ? *this : state().from_source(inputs, {});
  if (inputs != state().inputs)
    throw InvalidArgument("the model was compiled for " + describe(state().inputs));
  return *this;
}

std::vector<Step> Executable::steps() const { return steps_of(state().fixed_program().code()); }

std::vector<Step> Executable::profile_all(const Tensors& inputs, int runs) const {
  std::vector<Step> timed = steps();
  const std::vector<double> times =
      state().program->profile(state().accepted(inputs), device_for(inputs), runs);
  for (std::size_t i = 0; i < timed.size(); ++i) timed[i].microseconds = times[i];
  return timed;
}

int64_t Executable::workspace_bytes() const { return state().fixed_program().code().arena_bytes; }

Executable compile(WholeModel model, const Device& device, const TensorType& input,
                   const CompileOptions& options) {
  if (reads_inputs(model.model)) return compile(AnyModule(model.model), device, options);
  return Executable::State::fixed(graph_for(model.model, device, {input}, true), device, {input},
                                  options);
}

template <std::same_as<AnyModule> Owned>
Executable compile(Owned model, const Device& device, const TensorType& input,
                   const CompileOptions& options) {
  if (reads_inputs(*model)) return compile(std::move(model), device, options);
  // From here on, only the graph holds the weights.
  tarn::Graph graph = graph_for(*AnyModule(std::move(model)), device, {input}, true);
  return Executable::State::fixed(std::move(graph), device, {input}, options);
}

template Executable compile(AnyModule, const Device&, const TensorType&, const CompileOptions&);

template <class>
Executable compile(AnyModule model, const Device& device, const CompileOptions& options) {
  require_all_weights(*model);
  device.synchronize();
  // On the host, where they take none of a GPU's memory, and where later changes cannot reach them.
  model->each_parameter([](const std::string&, Parameter& each) {
    each.value =
        each.value.device().backend().is_host() ? each.value.clone() : each.value.to(Device());
  });
  auto state = std::make_shared<Executable::State>(Executable::State{device, {}, nullptr, nullptr});
  state->source = std::make_unique<Source>(std::move(model), options);
  return Executable(std::move(state));
}

template Executable compile<void>(AnyModule, const Device&, const CompileOptions&);

std::vector<Step> plan_steps(WholeModel model, const Device& device, const TensorType& input,
                             const CompileOptions& options) {
  return plan_steps_all(model, device, {input}, options);
}

std::vector<Step> plan_steps_all(WholeModel model, const Device& device, const Types& inputs,
                                 const CompileOptions& options) {
  BuildOptions building = build_options(options);
  building.with_values = false;
  return steps_of(
      code_for(graph_for(model.model, device, inputs, false), device, inputs, building));
}

}  // namespace tarn::nn
