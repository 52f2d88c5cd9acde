#include "core/src/graph/emitter.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/shared_constants.hpp"
#include "core/src/planner.hpp"

namespace tarn {
namespace {

/// A dense copy of its own, since later changes to the model's memory must not reach the program.
Tensor copy_on(const Device& device, const Tensor& values, const TensorType& type) {
  const Tensor moved = values.on_stream(nullptr).to(type.dtype).to(device).to(type.format);
  return moved.raw_data() == values.raw_data() ? moved.clone() : moved;
}

void run_side_by_side(const std::vector<std::function<void()>>& jobs) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < jobs.size(); i = next++) jobs[i]();
  };
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1;
       i < std::min<std::size_t>(jobs.size(), std::thread::hardware_concurrency()); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

Stored Emitter::add_buffer(Buffer buffer, DType dtype, Strided layout) {
  code.buffers.push_back(std::move(buffer));
  return {std::make_shared<const BufferId>(code.buffers.size() - 1), dtype, std::move(layout)};
}

Stored Emitter::add_input(const TensorType& type, const Shape& strides) {
  return add_buffer({.home = Buffer::Home::input, .position = input_count_++}, type.dtype,
                    {type.shape, strides});
}

Stored Emitter::allocate(DType dtype, Strided layout) {
  const int64_t bytes = TensorType{layout.shape, dtype}.bytes();
  return add_buffer({.bytes = bytes}, dtype, std::move(layout));
}

Stored Emitter::add_constant(const TensorType& type, const std::function<Tensor()>& make) {
  Tensor values = options.with_values ? make() : Tensor();
  if (options.with_values && options.shared != nullptr) values = options.shared->share(values);
  return add_buffer({.home = Buffer::Home::constant, .constant = values}, type.dtype,
                    Strided::dense(type));
}

Stored Emitter::as_it_is(Held& value) {
  if (value.forms.empty()) {
    const Tensor values = unstretched(value.constant.value_or(Constant{}).values);
    const TensorType type{values.shape(), value.type.dtype, values.memory_format()};
    Stored stored = add_constant(type, [&] { return copy_on(device, values, type); });
    stored.layout = stretched(stored.layout, value.type.shape);
    value.forms.push_back(std::move(stored));
  }
  return value.forms[0];
}

Stored Emitter::dense(Held& value, MemoryFormat format) {
  for (const Stored& form : value.forms) {
    if (form.layout.is_dense(format)) return form;
  }
  const TensorType type{value.type.shape, value.type.dtype, format};
  if (value.constant)
    return value.forms.emplace_back(
        add_constant(type, [&] { return copy_on(device, value.constant->values, type); }));
  Stored target = allocate(type);
  copy(value.forms[0], target);
  return value.forms.emplace_back(std::move(target));
}

Stored Emitter::writable(const HeldRef& value, MemoryFormat format) {
  Stored source = dense(*value, format);
  // The two holders are `value` and `source`.
  if (value.use_count() == 1 && source.buffer.use_count() == 2 &&
      code.buffers[*source.buffer].home == Buffer::Home::arena)
    return source;
  Stored target = allocate({value->type.shape, value->type.dtype, format});
  copy(source, target);
  return target;
}

Stored Emitter::packed(Held& weight, const Plan& plan) {
  const TensorType& type = plan.inputs()[1];
  if (weight.constant) {
    return add_constant(type, [&] {
      const Tensor plain =
          weight.constant->values.on_stream(nullptr).to(weight.type.dtype).to(device);
      return plan.pack(plain.reshape(signature(plan.op(), {}).inputs[1].shape));
    });
  }
  Stored target = allocate(type);
  launch(plan.kernel() + " pack", plan.data().kernel.pack,
         {dense(weight, MemoryFormat::channels_first)}, {target});
  return target;
}

void Emitter::copy(const Stored& from, const Stored& to) {
  if (to.layout.shape.elements() == 0) return;
  launch(device.plan(
             Copy{to.layout.shape, from.layout.strides, to.layout.strides, from.dtype, to.dtype}
                 .simplified()),
         {from}, {to});
}

void Emitter::launch(const Plan& plan, const std::vector<Stored>& inputs,
                     const std::vector<Stored>& outputs) {
  launch(
      plan.kernel(), [plan](const Buffers& buffers) { plan.data().kernel.run(buffers); }, inputs,
      outputs);
  if (plan.scratch_bytes() > 0)
    code.launches.back().scratch = allocate({{plan.scratch_bytes()}, DType::u8}).address();
  if (plan.data().kernel.warm_up) warm_ups_.push_back(plan.data().kernel.warm_up);
}

void Emitter::launch(std::string name, std::function<void(const Buffers&)> run,
                     const std::vector<Stored>& inputs, const std::vector<Stored>& outputs) {
  Launch& added = code.launches.emplace_back(
      Launch{std::move(name), AtPlace::current(), std::move(run), {}, {}});
  for (const Stored& input : inputs) added.inputs.push_back(input.address());
  for (const Stored& output : outputs) added.outputs.push_back(output.address());
}

void Emitter::add_output(Held& value) {
  Stored stored = as_it_is(value);
  const Buffer& buffer = code.buffers[*stored.buffer];
  if (buffer.home != Buffer::Home::arena || buffer.bytes != value.type.bytes() ||
      !stored.layout.is_dense(value.type.format)) {
    const Stored source = std::exchange(stored, allocate(value.type));
    copy(source, stored);
  }
  code.buffers[*stored.buffer] = {.home = Buffer::Home::output,
                                  .position = std::ssize(code.outputs)};
  code.outputs.push_back(value.type);
}

Code Emitter::finish() && {
  lay_out_arena(code);
  if (!options.with_values) return std::move(code);
  run_side_by_side(warm_ups_);
  // The constants were made on the default stream, and serve every other.
  if (std::ranges::count(code.buffers, Buffer::Home::constant, &Buffer::home) > 0)
    device.synchronize();
  return std::move(code);
}

}  // namespace tarn
