#include "core/src/graph/stateful_programs.hpp"

#include <algorithm>
#include <map>

#include "core/src/autodiff/kept_memory.hpp"
#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"
#include "core/src/ranks/group.hpp"

namespace tarn {
namespace {

constexpr std::size_t most_programs = 16;

/// A program's launches in three runs.
struct Phases {
  explicit Phases(const Code& code) {
    const std::span all(code.launches);
    const auto gives_result = [&](const Launch& launch) {
      return std::ranges::any_of(launch.outputs, [&](const Address& output) {
        return code.buffers[output.buffer].home == Buffer::Home::output;
      });
    };
    first = all.first(std::min<std::size_t>(all.size(), 1));
    const auto end =
        std::find_if(all.rbegin(), all.rend() - std::ssize(first), gives_result).base();
    to_results = {all.begin() + std::ssize(first), end};
    rest = {end, all.end()};
  }

  /// The first mostly converts the batch. It stays out of the recording, to save copying that.
  std::span<const Launch> first, to_results, rest;
};

/// Copies on the side stream, so that they go on beside the step before.
Tensor brought_to(const Device& device, Stream side, const Tensor& input) {
  if (!input.defined()) return input;
  if (input.device().backend().is_host() && !device.backend().is_host())
    return input.to(device.on_stream(side)).on_stream(device.stream());
  return input.to(device).to(input.memory_format());
}

}  // namespace

/// A program on memory that stays put. It knows the state only by its addresses.
struct StatefulPrograms::Recording {
  std::shared_ptr<const ProgramCache::Entry> entry;
  std::vector<void*> state;
  Phases phases;
  Tensors outputs;
  /// By position, those that it needs a copy of.
  std::map<std::size_t, Tensor> inputs{};
  Work to_results{};
  Work rest{};
  /// The run with the other ranks in which it was made.
  int64_t made_in = 0;
};

StatefulPrograms::StatefulPrograms(const BuildOptions& options, const Ranks& ranks)
    : options_(options), ranks_(ranks) {
  options_.choices = choices_.get();
  set_choices({});
}

void StatefulPrograms::set_choices(Choices choices) {
  *choices_ = std::move(choices);
  recordings_.clear();
  programs_ = std::make_unique<ProgramCache>(most_programs, options_);
}

void StatefulPrograms::make_room(int64_t arena_bytes, const Device& device) {
  if (arena_bytes <= arena_bytes_) return;
  recordings_.clear();
  // Or the device would keep the old one as well.
  if (std::exchange(arena_, nullptr) != nullptr) device.empty_cache();
  arena_bytes_ = 0;
  arena_ = device.allocate(arena_bytes);
  arena_bytes_ = arena_bytes;
}

StatefulPrograms::Recording& StatefulPrograms::recording_for(
    const std::shared_ptr<const ProgramCache::Entry>& entry, const Tensors& inputs,
    std::size_t resident, const Device& device) {
  std::vector<void*> addresses(resident);
  std::ranges::transform(std::span(inputs).first(resident), addresses.begin(), &Tensor::raw_data);
  const auto found = std::ranges::find(recordings_, entry, &Recording::entry);
  if (found != recordings_.end() && (*found)->state == addresses) {
    recordings_.splice(recordings_.begin(), recordings_, found);
    return **found;
  }
  if (found != recordings_.end()) recordings_.erase(found);
  if (recordings_.size() == most_programs) recordings_.pop_back();
  Recording fresh{entry, addresses, Phases(entry->program.code()),
                  entry->program.new_outputs(device)};
  for (std::size_t i = resident; i < inputs.size(); ++i) {
    const auto reads = [&](const Launch& launch) { return launch.reads(i); };
    if (std::ranges::any_of(fresh.phases.to_results, reads) ||
        std::ranges::any_of(fresh.phases.rest, reads))
      fresh.inputs[i] = Tensor(inputs[i].type(), device);
  }
  return *recordings_.emplace_front(std::make_shared<Recording>(std::move(fresh)));
}

StatefulPrograms::Recording* StatefulPrograms::agreed_with_ranks(const Code& code,
                                                                 Recording* recording) {
  constexpr int64_t never = -1;
  const int64_t made_in = recording == nullptr ? never : recording->rest ? recording->made_in : 0;
  const auto digest = static_cast<int64_t>(code.collectives);
  bool are_alike = true;
  for (const auto& [other_digest, other_made_in] :
       ranks_.group()->meet(RankGroup::Topic::launch, {digest, made_in})) {
    if (other_digest != digest)
      throw InvalidArgument(
          "the ranks would add up different things; the model and the loss must take the same "
          "steps for every size of batch");
    if (other_made_in == never) recording = nullptr;
    are_alike &= other_made_in == made_in;
  }
  ++runs_with_ranks_;
  // Ranks may only replay collectives that they have recorded together.
  if (recording != nullptr && (!are_alike || made_in == 0)) {
    recording->to_results = recording->rest = nullptr;
    recording->made_in = runs_with_ranks_;
  }
  return recording;
}

void StatefulPrograms::launch(const Program& program, Program::Frame frame, Recording* recording,
                              const Device& device) const {
  if (recording != nullptr) {
    for (const auto& [i, copy] : recording->inputs)
      copy.copy_from(std::exchange(frame.inputs[i], copy));
  }
  const bool is_replay = recording != nullptr && recording->rest;
  program.launch(is_replay ? recording->phases.first : program.code().launches, frame,
                 device.stream());
  if (is_replay) recording->to_results(device.stream());
  device.backend().order_after(side_stream_.get(), device.stream());
  if (is_replay) {
    recording->rest(device.stream());
  } else if (recording != nullptr) {
    recording->to_results = program.record(recording->phases.to_results, frame, device);
    recording->rest = program.record(recording->phases.rest, frame, device);
  }
}

Tensors StatefulPrograms::results_of(const Program& program, const Tensors& given,
                                     Recording* recording, const Device& device,
                                     bool is_from_host) const {
  const Stream side = side_stream_.get();
  Tensors results = recording != nullptr ? recording->outputs : program.new_outputs(device);
  launch(program, {given, results, arena_}, recording, device);

  const std::size_t checks = results.size() - program.code().checks.size();
  for (std::size_t i = 0; i < results.size() && !device.backend().is_host(); ++i) {
    if (is_from_host || results[i].shape().empty() || i >= checks)
      results[i] = results[i].on_stream(side).to(Device());
    else if (recording != nullptr)
      results[i] = results[i].clone();
  }
  device.backend().synchronize(side);
  return results;
}

Tensors StatefulPrograms::run(const Function& function, const Tensors& state, const Tensors& inputs,
                              std::vector<int64_t> words) {
  const Device device = device_for(state.empty() ? inputs : state);
  if (side_stream_ == nullptr) side_stream_ = device.backend().new_stream();
  const Stream side = side_stream_.get();
  const bool is_from_host = std::ranges::any_of(inputs, [](const Tensor& input) {
    return input.defined() && input.device().backend().is_host();
  });
  // An upload's memory is free for the next one only once the device has read it, so these stay.
  Tensors all = state;
  for (const Tensor& input : inputs) all.push_back(brought_to(device, side, input));
  words.push_back(std::ssize(state));
  const auto on_all = [&](Tensors& traced) {
    Tensors own(traced.begin(), traced.begin() + std::ssize(state));
    Tensors results = function(own, {traced.begin() + std::ssize(state), traced.end()});
    std::ranges::copy(own, traced.begin());
    return results;
  };
  const auto entry = programs_->find(on_all, all, std::move(words));
  const Program& program = entry->program;
  make_room(program.code().arena_bytes, device);
  for (const Tensor& each : state) KeptMemory::note_write(each);

  const Tensors given = only_defined(std::move(all));
  Recording* recording =
      program.code().replays ? &recording_for(entry, given, state.size(), device) : nullptr;
  Tensors results;
  if (program.code().collectives == 0) {
    results = results_of(program, given, recording, device, is_from_host);
  } else {
    recording = agreed_with_ranks(program.code(), recording);
    const auto waiting = ranks_.group()->deadline();
    results = results_of(program, given, recording, device, is_from_host);
    ranks_.group()->expect_to_finish(device);
  }
  return entry->with_gaps(program.checked(std::move(results)));
}

Tensor indices_are_valid() {
  const Trace& trace = *Trace::active();
  Tensor all = Tensor::full({{}, DType::boolean}, 1, trace.device);
  for (const IndexCheck& check : trace.graph.checks) {
    const Tensor extremes = trace.traced(check.extremes).to(DType::i64);
    all = all & ((extremes >= check.least) & (extremes <= check.most)).min();
  }
  return all;
}

}  // namespace tarn
