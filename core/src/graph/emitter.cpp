#include "core/src/graph/emitter.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/hazards.hpp"
#include "core/src/graph/shared_constants.hpp"
#include "core/src/planner.hpp"
#include "core/src/scratch.hpp"

namespace tarn {
namespace {

/// With fewer, the copies in and out of a graph's fixed buffers cost more than the launches save.
constexpr std::size_t fewest_replayed_launches = 8;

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

bool Emitter::fills_own_buffer(const Stored& stored, const TensorType& type) const {
  const Buffer& buffer = code.buffers[*stored.buffer];
  return buffer.home == Buffer::Home::arena && !buffer.whole && buffer.bytes == type.bytes() &&
         stored.layout.is_dense(type.format);
}

Stored Emitter::taken(const HeldRef& value, const TensorType& type) {
  Stored stored = as_it_is(*value);
  // The two holders are `value` and `stored`.
  if (value.use_count() > 1 || stored.buffer.use_count() > 2 || !fills_own_buffer(stored, type)) {
    const Stored source = std::exchange(stored, allocate(type));
    copy(source, stored);
  }
  makers_.erase(*stored.buffer);
  return stored;
}

std::vector<Stored> Emitter::side_by_side(const std::vector<HeldRef>& values,
                                          const std::vector<TensorType>& types) {
  std::vector<Stored> all;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const TensorType& type : types) {
    all.push_back(values.empty() ? allocate(type) : taken(values[all.size()], type));
    offsets.push_back(append_scratch(bytes, type.bytes()));
  }
  const TensorType flat{{bytes / size_of(types[0].dtype)}, types[0].dtype};
  // One value stays a buffer of its own, which can then become an output without a copy.
  const Stored whole =
      types.size() == 1 ? Stored{all[0].buffer, flat.dtype, Strided::dense(flat)} : allocate(flat);
  for (std::size_t i = 0; types.size() > 1 && i < types.size(); ++i) {
    Buffer& part = code.buffers[*all[i].buffer];
    part.whole = *whole.buffer;
    part.position = offsets[i];
  }
  if (values.empty()) launch(device.plan(Fill{flat}), {}, {whole});
  all.push_back(whole);
  return all;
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

std::variant<Plan, Declined> Emitter::try_plan(Op op) const {
  Leeway* leeway = leeway_of(op);
  if (leeway == nullptr) return device.try_plan(op);
  *leeway = {options.tune, options.allow_tf32, options.deterministic};
  if (options.choices == nullptr || device.backend().is_host()) return device.try_plan(op);
  std::string& choice = (*options.choices)[to_string(op)];
  leeway->preferred = choice;
  auto answer = device.try_plan(op);
  if (const auto* plan = std::get_if<Plan>(&answer))
    choice = plan->kernel().substr(plan->kernel().find(':') + 1);
  return answer;
}

bool Emitter::redirect(const Stored& from, const Stored& to) {
  const auto found = makers_.find(*from.buffer);
  // Vector kernels and libraries want their tensors aligned.
  if (found == makers_.end() || to.address().bytes % 16 != 0) return false;
  Maker& maker = *found->second;
  std::vector<Address>& addresses = code.launches[maker.launch].outputs;
  const auto output =
      std::ranges::find(addresses, *from.buffer, &Address::buffer) - addresses.begin();
  const std::optional<Strided> moved = followed(maker.outputs[output], from.layout, to.layout);
  if (!moved) return false;
  std::vector<Strided> outputs = maker.outputs;
  outputs[output] = *moved;
  const auto answer = try_plan(maker.op_for(outputs));
  const auto* plan = std::get_if<Plan>(&answer);
  if (plan == nullptr || plan->is_last_resort()) return false;
  maker.outputs = outputs;
  addresses[output] = to.address();
  set_plan(maker.launch, *plan);
  makers_.erase(found);
  return true;
}

void Emitter::move(const HeldRef& value, const Stored& to) {
  const Stored from = as_it_is(*value);
  if (from.buffer == to.buffer && from.layout.offset == to.layout.offset &&
      from.layout.strides == to.layout.strides)
    return;
  // The two holders are `value` and `from`.
  if (from.buffer.use_count() == 2 && from.dtype == to.dtype && redirect(from, to))
    value->forms[0] = to;
  else
    copy(from, to);
}

void Emitter::set_plan(std::size_t launch, const Plan& plan) {
  Launch& own = code.launches[launch];
  own.kernel = plan.kernel();
  own.run = [plan](const Buffers& buffers) { plan.data().kernel.run(buffers); };
  own.plan = plan;
  own.scratch.reset();
  if (plan.scratch_bytes() > 0)
    own.scratch = allocate({{plan.scratch_bytes()}, DType::u8}).address();
}

void Emitter::launch(const Plan& plan, const std::vector<Stored>& inputs,
                     const std::vector<Stored>& outputs, OpForOutputs op_for) {
  launch("", nullptr, inputs, outputs);
  set_plan(code.launches.size() - 1, plan);
  if (!op_for) return;
  const auto maker =
      std::make_shared<Maker>(Maker{code.launches.size() - 1, std::move(op_for), {}});
  for (const Stored& output : outputs) {
    maker->outputs.push_back(output.layout);
    makers_[*output.buffer] = maker;
  }
}

void Emitter::launch(std::string name, std::function<void(const Buffers&)> run,
                     const std::vector<Stored>& inputs, const std::vector<Stored>& outputs) {
  Launch& added = code.launches.emplace_back(
      Launch{std::move(name), AtPlace::current(), std::move(run), {}, {}});
  for (const Stored& input : inputs)
    makers_.erase(added.inputs.emplace_back(input.address()).buffer);
  for (const Stored& output : outputs)
    makers_.erase(added.outputs.emplace_back(output.address()).buffer);
}

void Emitter::add_output(Held& value) {
  Stored stored = as_it_is(value);
  if (!fills_own_buffer(stored, value.type)) {
    const Stored source = std::exchange(stored, allocate(value.type));
    copy(source, stored);
  }
  code.buffers[*stored.buffer] = {.home = Buffer::Home::output,
                                  .position = std::ssize(code.outputs)};
  code.outputs.push_back(value.type);
}

void Emitter::update_in_place(BufferId input, BufferId result, const TensorType& type) {
  if (may_overwrite(code, input, result)) return rename_buffer(code, result, input);
  code.buffers[result] = {.bytes = type.bytes()};
  const auto whole = [&](BufferId id) {
    return Stored{std::make_shared<const BufferId>(id), type.dtype, Strided::dense(type)};
  };
  copy(whole(result), whole(input));
}

Code Emitter::finish(const std::vector<std::size_t>& updated) && {
  const auto count = std::ssize(updated);
  for (BufferId id = 0, end = code.buffers.size(); id < end; ++id) {
    if (code.buffers[id].home != Buffer::Home::output) continue;
    const int64_t position = code.buffers[id].position;
    code.buffers[id].position -= count;
    // The inputs' buffers come first.
    if (position < count) update_in_place(updated[position], id, code.outputs[position]);
  }
  code.outputs.erase(code.outputs.begin(), code.outputs.begin() + count);
  code.replays &= code.launches.size() >= fewest_replayed_launches;
  lay_out_arena(code);
  if (!options.with_values) return std::move(code);
  std::vector<std::function<void()>> warm_ups;
  for (const Launch& each : code.launches) {
    if (each.plan && each.plan->data().kernel.warm_up)
      warm_ups.push_back(each.plan->data().kernel.warm_up);
  }
  run_side_by_side(warm_ups);
  // The constants were made on the default stream, and serve every other.
  if (std::ranges::count(code.buffers, Buffer::Home::constant, &Buffer::home) > 0)
    device.synchronize();
  return std::move(code);
}

}  // namespace tarn
