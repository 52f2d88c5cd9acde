#include "core/src/graph/program_cache.hpp"

#include <fmt/format.h>

#include <bit>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/ops/rules.hpp"

namespace tarn {

Device device_for(const Tensors& inputs) {
  const Device* chosen = nullptr;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    if (chosen != nullptr && !input.device().shares_memory_with(*chosen)) {
      throw InvalidArgument(
          fmt::format("a tensor is on {}, but the work runs on {}; move it with to(device)",
                      input.device().name(), chosen->name()));
    }
    if (chosen == nullptr || chosen->stream() == nullptr) chosen = &input.device();
  }
  return chosen != nullptr ? *chosen : Device();
}

Tensors only_defined(Tensors tensors) {
  std::erase_if(tensors, std::not_fn(&Tensor::defined));
  return tensors;
}

Tensors ProgramCache::Entry::with_gaps(Tensors outputs) const {
  for (std::size_t i = 0; i < defined_outputs.size(); ++i) {
    if (!defined_outputs[i]) outputs.emplace(outputs.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return outputs;
}

std::shared_ptr<const ProgramCache::Entry> ProgramCache::make(const Function& function,
                                                              const Tensors& inputs) const {
  // Other layers will use it too.
  const AtPlace nowhere;
  const Device device = device_for(inputs);
  Trace trace(device.on_stream(nullptr), true);
  Tensors traced;
  for (const Tensor& input : inputs)
    traced.push_back(input.defined() ? trace.input(input.type()) : input);
  Tensors assigned = traced;
  const Tensors results = function(assigned);

  Tensors outputs;
  std::vector<Shape> strides;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    if (assigned[i].identity() != traced[i].identity()) {
      require(assigned[i].shape() == inputs[i].shape() && assigned[i].dtype() == inputs[i].dtype(),
              "a tensor that is updated must keep its shape and its type");
      trace.graph.updated.push_back(strides.size());
      outputs.push_back(converted(assigned[i], inputs[i].type()));
    }
    strides.push_back(inputs[i].strides());
  }
  std::vector<bool> defined;
  for (const Tensor& result : results) {
    if (defined.emplace_back(result.defined())) outputs.push_back(result);
  }
  return std::shared_ptr<const Entry>(
      new Entry{Program(build(trace.finish(outputs), strides, device, options_)), defined});
}

std::shared_ptr<const ProgramCache::Entry> ProgramCache::find(const Function& function,
                                                              const Tensors& inputs,
                                                              std::vector<int64_t> words,
                                                              const Op& op) {
  const Device device = device_for(inputs);
  words.reserve(words.size() + 3 + 10 * inputs.size());
  words.insert(words.end(), {std::ssize(words), std::bit_cast<int64_t>(&device.name()),
                             device.backend().is_host() ? granted_threads() : 0});
  for (const Tensor& input : inputs) {
    words.push_back(
        input.defined() ? static_cast<int64_t>(input.dtype()) + 256 * input.shape().rank() : -1);
    if (!input.defined()) continue;
    words.insert(words.end(), input.shape().begin(), input.shape().end());
    words.insert(words.end(), input.strides().begin(), input.strides().end());
  }
  return programs_.get(std::tie(std::as_const(words), op), [&] { return make(function, inputs); });
}

Tensors ProgramCache::run(const Function& function, const Tensors& inputs,
                          std::vector<int64_t> words, const Op& op) {
  const auto entry = find(function, inputs, std::move(words), op);
  return entry->with_gaps(entry->program.run(only_defined(inputs), device_for(inputs)));
}

}  // namespace tarn
