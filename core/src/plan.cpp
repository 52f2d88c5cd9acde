#include "tarn/plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/src/planner.hpp"

namespace tarn {
namespace {

void require_usable(std::string_view role, const Tensor& tensor, const Device& device) {
  if (!tensor.device().shares_memory_with(device)) {
    throw InvalidArgument(
        fmt::format("{} is on {}, but the work runs on {}; move it with to(device)", role,
                    tensor.device().name(), device.name()));
  }
}

void require_aligned(std::string_view role, const Tensor& tensor) {
  if (reinterpret_cast<std::uintptr_t>(tensor.raw_data()) % scratch_alignment != 0)
    throw InvalidArgument(fmt::format("{} must be aligned to {} bytes", role, scratch_alignment));
}

void require_types(std::string_view role, std::span<const Tensor> tensors,
                   std::span<const TensorType> types, const Device& device, bool has_opaque) {
  if (tensors.size() != types.size()) {
    throw InvalidArgument(fmt::format("the plan got {} tensors as {}, but takes {}", tensors.size(),
                                      role, types.size()));
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const TensorType& type = types[i];
    require_usable(role, tensor, device);
    if (has_opaque && i > 0 && type.dtype == DType::u8) require_aligned(role, tensor);
    if (tensor.shape() != type.shape || tensor.dtype() != type.dtype ||
        !tensor.is_dense(type.format)) {
      throw InvalidArgument(fmt::format("{} {} is {} with strides {}, but must be a dense {}", role,
                                        i, to_string(tensor.type()), to_string(tensor.strides()),
                                        to_string(type)));
    }
  }
}

}  // namespace

Plan::Plan(std::shared_ptr<const Data> data, Device device)
    : data_(std::move(data)), device_(device) {}

const Plan::Data& Plan::data() const {
  if (data_ == nullptr) throw InvalidArgument("this plan was moved from");
  return *data_;
}

const Op& Plan::op() const { return data().op; }
const std::string& Plan::kernel() const { return data().kernel.name; }
int64_t Plan::scratch_bytes() const { return data().kernel.scratch_bytes; }
int64_t Plan::saved_bytes() const { return data().kernel.saved_bytes; }
bool Plan::is_last_resort() const { return data().is_last_resort; }
std::span<const TensorType> Plan::inputs() const { return data().signature.inputs; }
std::span<const TensorType> Plan::outputs() const { return data().signature.outputs; }

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
               const Tensor& scratch) const {
  if (this->outputs().empty())
    throw InvalidArgument("run a copy with Tensor::copy_from or Plan::launch");
  const bool has_opaque = saved_bytes() > 0 || data().kernel.pack;
  require_types("input", inputs, this->inputs(), device_, has_opaque);
  require_types("output", outputs, this->outputs(), device_, has_opaque);

  Buffers buffers{.stream = device_.stream() != nullptr ? device_.stream()
                                                        : outputs[0].device().stream()};
  for (std::size_t i = 0; i < inputs.size(); ++i) buffers.in[i] = inputs[i].raw_data();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].require_writable();
    buffers.out[i] = outputs[i].raw_data();
    const auto overlaps = [&](const Tensor& other) { return other.may_overlap(outputs[i]); };
    if (std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(outputs.first(i), overlaps))
      throw InvalidArgument("an output overlaps another tensor; give it memory of its own");
  }
  if (scratch.defined()) {
    if (scratch.dtype() != DType::u8 || !scratch.is_dense() ||
        scratch.shape().elements() < scratch_bytes()) {
      throw InvalidArgument(fmt::format("scratch is {}, but must be dense u8 of at least {} bytes",
                                        to_string(scratch.type()), scratch_bytes()));
    }
    scratch.require_writable();
    require_usable("scratch", scratch, device_);
    require_aligned("scratch", scratch);
    buffers.scratch = scratch.raw_data();
  }
  launch(buffers);
}

void Plan::launch(Buffers buffers) const {
  if (buffers.stream == nullptr) buffers.stream = device_.stream();
  std::shared_ptr<void> scratch;
  if (buffers.scratch == nullptr && scratch_bytes() > 0) {
    scratch = device_.on_stream(buffers.stream).allocate(scratch_bytes());
    buffers.scratch = scratch.get();
  }
  data().kernel.run(buffers);
}

Tensor Plan::pack(const Tensor& weight) const {
  Tensor plain = weight.on_stream(device_.stream()).to(MemoryFormat::channels_first);
  const std::vector<TensorType> unpacked = signature(op(), {}).inputs;
  if (unpacked.size() < 2) throw InvalidArgument(to_string(op()) + " has no weight to pack");
  require_types("weight", {&plain, 1}, {&unpacked[1], 1}, device_, false);
  if (!data().kernel.pack) return plain.to(data().kernel.weight_format);
  Tensor packed(inputs()[1], device_);
  data().kernel.pack(
      {.in = {plain.raw_data()}, .out = {packed.raw_data()}, .stream = device_.stream()});
  return packed;
}

}  // namespace tarn
