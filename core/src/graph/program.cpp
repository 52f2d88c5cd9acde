#include "core/src/graph/program.hpp"

#include <algorithm>
#include <chrono>

#include "core/src/graph/apply.hpp"
#include "core/src/graph/hazards.hpp"
#include "core/src/scratch.hpp"

namespace tarn {
namespace {

constexpr std::size_t most_idle_workspaces = 16;

void* start_of(void* memory) { return memory; }
void* start_of(const std::shared_ptr<void>& block) { return block.get(); }
void* start_of(const Tensor& tensor) { return tensor.raw_data(); }

}  // namespace

Tensors Program::new_outputs(const Device& device) const {
  Tensors outputs;
  outputs.reserve(code_.outputs.size());
  for (const TensorType& type : code_.outputs) outputs.emplace_back(type, device);
  return outputs;
}

Buffers Program::buffers_of(const Launch& launch, const auto& frame, Stream stream) const {
  const auto pointer = [&](const Address& address) {
    const Buffer& buffer = code_.buffers[address.buffer];
    switch (buffer.home) {
      case Buffer::Home::input:
        return advanced(start_of(frame.inputs[buffer.position]), address.bytes);
      case Buffer::Home::output:
        return advanced(start_of(frame.outputs[buffer.position]), address.bytes);
      case Buffer::Home::constant: return advanced(buffer.constant.raw_data(), address.bytes);
      case Buffer::Home::arena: break;
    }
    return advanced(start_of(frame.arena), buffer.position + address.bytes);
  };
  Buffers buffers{.scratch = launch.scratch ? pointer(*launch.scratch) : nullptr, .stream = stream};
  for (std::size_t i = 0; i < launch.inputs.size(); ++i)
    buffers.in.at(i) = pointer(launch.inputs[i]);
  for (std::size_t i = 0; i < launch.outputs.size(); ++i)
    buffers.out.at(i) = pointer(launch.outputs[i]);
  return buffers;
}

void Program::launch(std::span<const Launch> launches, const Frame& frame, Stream stream) const {
  for (const Launch& each : launches) each.run(buffers_of(each, frame, stream));
}

void Program::launch(const RawFrame& frame, Stream stream) const {
  for (const Launch& each : code_.launches) each.run(buffers_of(each, frame, stream));
}

Work Program::record(std::span<const Launch> launches, const Frame& frame,
                     const Device& device) const {
  if (launches.empty()) return [](Stream) {};
  std::vector<Backend::Task> tasks;
  for (std::vector<std::size_t>& after : predecessors(code_, launches)) {
    const Launch& launch = launches[tasks.size()];
    const auto work = [run = launch.run,
                       fixed = buffers_of(launch, frame, nullptr)](Stream stream) {
      Buffers buffers = fixed;
      buffers.stream = stream;
      run(buffers);
    };
    tasks.push_back({work, std::move(after)});
  }
  return device.backend().record_tasks(std::move(tasks));
}

/// Copies through a workspace that has been used on this stream only, so its work stays in order.
void Program::replay(const Frame& call, const Device& device) const {
  std::list<Workspace> taken;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(idle_, device.stream(), &Workspace::stream);
    if (found != idle_.end()) taken.splice(taken.end(), idle_, found);
  }
  if (taken.empty()) {
    taken.push_back(
        {device.stream(), {{}, new_outputs(device), device.allocate(code_.arena_bytes)}, {}});
    for (const Tensor& input : call.inputs)
      taken.front().frame.inputs.emplace_back(input.type(), device);
  }
  Workspace& workspace = taken.front();
  const Frame& frame = workspace.frame;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) frame.inputs[i].copy_from(call.inputs[i]);
  if (workspace.replay) {
    workspace.replay(device.stream());
  } else {
    launch(code_.launches, frame, device.stream());
    workspace.replay = record(code_.launches, frame, device);
  }
  for (std::size_t i = 0; i < call.outputs.size(); ++i) call.outputs[i].copy_from(frame.outputs[i]);

  const std::scoped_lock lock(mutex_);
  idle_.splice(idle_.begin(), taken);
  if (idle_.size() > most_idle_workspaces) idle_.pop_back();
}

Tensors Program::run(const Tensors& inputs, const Device& device) const {
  Frame frame{inputs, new_outputs(device), nullptr};
  if (code_.replays) {
    replay(frame, device);
  } else {
    frame.arena = device.allocate(code_.arena_bytes);
    launch(code_.launches, frame, device.stream());
  }
  return checked(std::move(frame.outputs));
}

Tensors Program::checked(Tensors outputs) const {
  const std::size_t results = outputs.size() - code_.checks.size();
  for (std::size_t i = 0; i < code_.checks.size(); ++i) {
    const IndexCheck& check = code_.checks[i];
    at_place(check.place, [&] { check_extremes(outputs[results + i], check.least, check.most); });
  }
  outputs.resize(results);
  return outputs;
}

std::vector<double> Program::profile(const Tensors& inputs, const Device& device, int runs) const {
  using Clock = std::chrono::steady_clock;
  const Frame frame{inputs, new_outputs(device), device.allocate(code_.arena_bytes)};
  launch(code_.launches, frame, device.stream());
  device.synchronize();

  std::vector<std::vector<double>> times(code_.launches.size());
  for (int run = 0; run < std::max(runs, 1); ++run) {
    for (std::size_t i = 0; i < times.size(); ++i) {
      const auto start = Clock::now();
      launch({&code_.launches[i], 1}, frame, device.stream());
      device.synchronize();
      times[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& samples : times) {
    std::ranges::sort(samples);
    medians.push_back(samples[samples.size() / 2]);
  }
  return medians;
}

}  // namespace tarn
