#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <mutex>

#include "nn/src/graph/code.hpp"
#include "nn/src/graph/fuse.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

/// With fewer, the copies in and out of a graph's fixed buffers cost more than the launches save.
constexpr std::size_t fewest_graph_steps = 8;
constexpr std::size_t most_idle_workspaces = 16;

/// The memory of one call.
struct Frame {
  Tensor x;
  Tensor y;
  std::shared_ptr<void> arena;
};

/// A frame that stays put, and the recording that runs on it.
struct Workspace {
  Frame frame;
  Work replay;
};

Code build(const Module& model, const Device& device, const TensorType& input,
           const CompileOptions& options, bool with_weights) {
  Graph graph = trace(model, input, with_weights);
  if (graph.error) std::rethrow_exception(graph.error);
  if (with_weights) require_all_weights(model);
  const NodeId output = graph.calls[0].output.value_or(0);
  fuse(graph, output, with_weights);
  Code code = lower(std::move(graph), output, device.on_stream(nullptr), options, with_weights);
  lay_out_arena(code);
  return code;
}

std::vector<Step> steps_of(const Code& code) {
  std::vector<Step> steps;
  steps.reserve(code.instructions.size());
  for (const Instruction& instruction : code.instructions) steps.push_back(instruction.step);
  return steps;
}

}  // namespace

struct Executable::Program {
  Code code;
  TensorType input;
  Device device;
  bool records;
  mutable std::mutex mutex{};
  /// The most recently used first.
  mutable std::list<Workspace> idle{};

  Frame frame_for(const Tensor& x) const {
    if (x.shape() != input.shape || x.dtype() != input.dtype ||
        !x.device().shares_memory_with(device)) {
      throw InvalidArgument(
          fmt::format("the input is {} on {}, but the model was compiled for {} on {}",
                      to_string(x.type()), x.device().name(), to_string(input), device.name()));
    }
    return {x.to(input.format), Tensor(code.output, x.device()), nullptr};
  }

  std::byte* address(BufferId id, const Frame& frame) const {
    const Buffer& buffer = code.buffers[id];
    switch (buffer.home) {
      case Buffer::Home::input: return static_cast<std::byte*>(frame.x.raw_data());
      case Buffer::Home::output: return static_cast<std::byte*>(frame.y.raw_data());
      case Buffer::Home::constant: return static_cast<std::byte*>(buffer.constant.raw_data());
      case Buffer::Home::arena: break;
    }
    return static_cast<std::byte*>(frame.arena.get()) + buffer.offset;
  }

  void run(const Instruction& instruction, const Frame& frame, Stream stream) const {
    Buffers buffers{.out = {address(instruction.output, frame) + instruction.output_offset},
                    .stream = stream};
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
      buffers.in[i] = address(instruction.inputs[i], frame);
    if (instruction.scratch) buffers.scratch = address(*instruction.scratch, frame);
    instruction.run(buffers);
  }

  void run(const Frame& frame, Stream stream) const {
    for (const Instruction& instruction : code.instructions) run(instruction, frame, stream);
  }

  /// Copies through a workspace that has been used on this stream only, so its work stays in order.
  void replay(const Frame& call) const {
    const Device& here = call.x.device();
    std::list<Workspace> taken;
    {
      const std::scoped_lock lock(mutex);
      const auto found = std::ranges::find(
          idle, here, [](const Workspace& workspace) { return workspace.frame.x.device(); });
      if (found != idle.end()) taken.splice(taken.end(), idle, found);
    }
    if (taken.empty())
      taken.push_back(
          {{Tensor(input, here), Tensor(code.output, here), here.allocate(code.arena_bytes)}, {}});
    Workspace& workspace = taken.front();
    workspace.frame.x.copy_from(call.x);
    if (workspace.replay) {
      workspace.replay(here.stream());
    } else {
      run(workspace.frame, here.stream());
      workspace.replay = here.backend().record(
          [this, &frame = workspace.frame](Stream stream) { run(frame, stream); });
    }
    call.y.copy_from(workspace.frame.y);

    const std::scoped_lock lock(mutex);
    idle.splice(idle.begin(), taken);
    if (idle.size() > most_idle_workspaces) idle.pop_back();
  }
};

const Executable::Program& Executable::program() const {
  if (program_ == nullptr) throw InvalidArgument("this executable was moved from");
  return *program_;
}

Tensor Executable::forward(const Tensor& x) const {
  Frame frame = program().frame_for(x);
  if (program().records) {
    program().replay(frame);
  } else {
    frame.arena = x.device().allocate(workspace_bytes());
    program().run(frame, x.device().stream());
  }
  return frame.y;
}

std::vector<Step> Executable::steps() const { return steps_of(program().code); }

std::vector<Step> Executable::profile(const Tensor& x, int runs) const {
  using Clock = std::chrono::steady_clock;
  Frame frame = program().frame_for(x);
  frame.arena = x.device().allocate(workspace_bytes());
  program().run(frame, x.device().stream());
  x.device().synchronize();

  std::vector<Step> timed = steps();
  std::vector<std::vector<double>> times(timed.size());
  for (int run = 0; run < std::max(runs, 1); ++run) {
    for (std::size_t i = 0; i < timed.size(); ++i) {
      const auto start = Clock::now();
      program().run(program().code.instructions[i], frame, x.device().stream());
      x.device().synchronize();
      times[i].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
  }
  for (std::size_t i = 0; i < timed.size(); ++i) {
    std::ranges::sort(times[i]);
    timed[i].microseconds = times[i][times[i].size() / 2];
  }
  return timed;
}

int64_t Executable::workspace_bytes() const { return program().code.arena_bytes; }

Executable compile(const Module& model, const Device& device, const TensorType& input,
                   const CompileOptions& options) {
  // Weights may still be on their way on one stream, and the result serves every stream.
  device.synchronize();
  Code code = build(model, device, input, options, true);
  device.on_stream(nullptr).synchronize();
  const bool records = options.use_graph && !device.backend().is_host() && code.only_kernels &&
                       code.instructions.size() >= fewest_graph_steps;
  return Executable(std::shared_ptr<const Executable::Program>(
      new Executable::Program{std::move(code), input, device, records}));
}

std::vector<Step> plan_steps(const Module& model, const Device& device, const TensorType& input,
                             const CompileOptions& options) {
  return steps_of(build(model, device, input, options, false));
}

}  // namespace tarn::nn
