#include "core/src/graph/program_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/src/graph/trace.hpp"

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

Tensors ProgramCache::run(const TensorFunction& function, const Tensors& inputs,
                          std::vector<int64_t> words, const Op& op) {
  const Device device = device_for(inputs);
  words.reserve(words.size() + 3 + 10 * inputs.size());
  words.insert(words.end(), {std::ssize(words), std::bit_cast<int64_t>(&device.name()),
                             device.backend().is_host() ? granted_threads() : 0});
  Tensors given;
  given.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    words.push_back(
        input.defined() ? static_cast<int64_t>(input.dtype()) + 256 * input.shape().rank() : -1);
    if (!input.defined()) continue;
    given.push_back(input);
    words.insert(words.end(), input.shape().begin(), input.shape().end());
    words.insert(words.end(), input.strides().begin(), input.strides().end());
  }

  const auto entry = programs_.get(std::tie(std::as_const(words), op), [&] {
    // Other layers will use it too.
    const AtPlace nowhere;
    Trace trace(device.on_stream(nullptr), true);
    Tensors traced;
    std::vector<Shape> strides;
    for (const Tensor& input : inputs)
      traced.push_back(input.defined() ? trace.input(input.type()) : input);
    for (const Tensor& input : given) strides.push_back(input.strides());
    Tensors outputs = function(traced);
    std::vector<bool> defined;
    for (const Tensor& output : outputs) defined.push_back(output.defined());
    std::erase_if(outputs, std::not_fn(&Tensor::defined));
    return std::shared_ptr<const Entry>(new Entry{
        Program(build(trace.finish(outputs), strides, device, options_), false), defined});
  });

  Tensors outputs = entry->program.run(given, device);
  for (std::size_t i = 0; i < entry->defined_outputs.size(); ++i) {
    if (!entry->defined_outputs[i])
      outputs.emplace(outputs.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return outputs;
}

}  // namespace tarn
