#include "nn/src/train/in_place.hpp"

#include <fmt/format.h>

#include "core/src/internals.hpp"
#include "core/src/text.hpp"
#include "nn/src/compile/build_options.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

[[noreturn]] void throw_changed() {
  throw InvalidArgument(
      "the model's layers have changed since its trainer or optimiser was made; make a new one");
}

}  // namespace

InPlace::InPlace(Module& model, const Device& device, std::vector<Slot> slots,
                 const CompileOptions& options, const Ranks& ranks)
    : model_(model),
      device_(device),
      slots_(std::move(slots)),
      addresses_(slots_.size()),
      programs_(build_options(options), ranks) {}

Tensor InPlace::copied(const Tensor& values, const TensorType& type) const {
  Tensor copy(type, device_);
  copy.copy_from(values.to(device_));
  return copy;
}

NamedTensors InPlace::copied(const NamedTensors& values, const NamedTensors& like) const {
  NamedTensors copies;
  for (const auto& [name, wanted] : like) {
    const auto found = values.find(name);
    if (found == values.end() || found->second.shape() != wanted.shape() ||
        found->second.dtype() != wanted.dtype()) {
      throw InvalidArgument(fmt::format("the optimiser's state has no {} of {}{}", in_quotes(name),
                                        to_string(wanted.dtype()), to_string(wanted.shape())));
    }
    copies[name] = copied(found->second, wanted.type());
  }
  if (values.size() != like.size())
    throw InvalidArgument("the optimiser's state has more tensors than this optimiser");
  return copies;
}

Tensors InPlace::placeholders() const {
  Tensors all;
  for (const Slot& slot : slots_) all.push_back(Tensor::placeholder(slot.type, device_));
  return all;
}

Tensors InPlace::adopt_parameters() {
  Tensors values;
  values.reserve(slots_.size() + state.size());
  model_.each_parameter([&](const std::string& path, Parameter& parameter) {
    const std::size_t i = values.size();
    Tensor& value = parameter.value;
    if (i == slots_.size() || path != slots_[i].path || value.shape() != slots_[i].type.shape)
      throw_changed();
    if (value.is_placeholder())
      throw InvalidArgument(fmt::format("{}: {}", printable(path), no_weights));
    const TensorType& type = slots_[i].type;
    const bool fits = value.device() == device_ && value.dtype() == type.dtype &&
                      value.is_dense(type.format) && !value.is_read_only();
    const bool is_own = value.raw_data() == addresses_[i] && Internals::is_sole_holder(value);
    if (!fits || (slots_[i].is_written && !is_own)) {
      value = copied(value, type);
      addresses_[i] = value.raw_data();
    }
    values.push_back(value);
  });
  if (values.size() != slots_.size()) throw_changed();
  return values;
}

Tensors InPlace::run(const Function& function, const Tensors& inputs, std::vector<int64_t> words) {
  Tensors flat = adopt_parameters();
  for (const auto& [name, tensor] : state) flat.push_back(tensor);
  const auto on_lists = [&](Tensors& traced, const Tensors& given) {
    auto next = traced.begin() + std::ssize(slots_);
    Carried carried{{traced.begin(), next}, {}};
    for (const auto& [name, tensor] : state) carried.state[name] = *next++;
    Tensors results = function(carried, given);
    traced = std::move(carried.parameters);
    for (const auto& [name, tensor] : carried.state) traced.push_back(tensor);
    return results;
  };
  return programs_.run(on_lists, flat, inputs, std::move(words));
}

}  // namespace tarn::nn
