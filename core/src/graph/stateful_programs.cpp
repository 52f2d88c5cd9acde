#include "core/src/graph/stateful_programs.hpp"

#include <algorithm>

#include "core/src/autodiff/kept_memory.hpp"
#include "core/src/graph/apply.hpp"
#include "core/src/graph/trace.hpp"

namespace tarn {
namespace {

constexpr std::size_t most_programs = 16;

/// Whether nothing but the first launch reads that input.
bool is_read_only_first(const Code& code, BufferId input) {
  return std::ranges::none_of(std::span(code.launches).subspan(1), [&](const Launch& launch) {
    return std::ranges::count(launch.inputs, input, &Address::buffer) > 0;
  });
}

}  // namespace

/// A program on memory that stays put. It knows the state only by its addresses.
struct StatefulPrograms::Recording {
  std::shared_ptr<const ProgramCache::Entry> entry;
  std::vector<void*> state;
  /// Undefined for one that needs no copy.
  Tensors inputs;
  Tensors outputs;
  Work replay{};
};

StatefulPrograms::StatefulPrograms(const BuildOptions& options) : options_(options) {
  options_.choices = choices_.get();
  set_choices({});
}

void StatefulPrograms::set_choices(Choices choices) {
  *choices_ = std::move(choices);
  recordings_.clear();
  programs_ = std::make_unique<ProgramCache>(most_programs, options_);
}

Tensors StatefulPrograms::run(const Function& function, const Tensors& state, const Tensors& inputs,
                              std::vector<int64_t> words) {
  Tensors all = state;
  for (const Tensor& input : inputs)
    all.push_back(input.defined() ? input.to(input.memory_format()) : input);
  words.push_back(std::ssize(state));
  const auto on_all = [&](Tensors& traced) {
    Tensors own(traced.begin(), traced.begin() + std::ssize(state));
    Tensors results = function(own, {traced.begin() + std::ssize(state), traced.end()});
    std::ranges::copy(own, traced.begin());
    return results;
  };
  const auto entry = programs_->find(on_all, all, std::move(words));
  const Program& program = entry->program;
  const Device device = device_for(all);
  if (program.code().arena_bytes > arena_bytes_) {
    recordings_.clear();
    // Or the device would keep the old one as well.
    if (std::exchange(arena_, nullptr) != nullptr) device.empty_cache();
    arena_bytes_ = 0;
    arena_ = device.allocate(program.code().arena_bytes);
    arena_bytes_ = program.code().arena_bytes;
  }

  Program::Frame frame{only_defined(std::move(all)), program.new_outputs(device), arena_};
  const std::size_t resident = std::ranges::count_if(state, &Tensor::defined);
  for (const Tensor& each : std::span(frame.inputs).first(resident)) KeptMemory::note_write(each);
  if (program.code().replays)
    replay(entry, frame, resident, device);
  else
    program.launch_all(frame, device.stream());
  return entry->with_gaps(program.checked(std::move(frame.outputs)));
}

void StatefulPrograms::replay(const std::shared_ptr<const ProgramCache::Entry>& entry,
                              const Program::Frame& call, std::size_t resident,
                              const Device& device) {
  const Program& program = entry->program;
  const std::span given = std::span(call.inputs).subspan(resident);
  std::vector<void*> addresses(resident);
  std::ranges::transform(std::span(call.inputs).first(resident), addresses.begin(),
                         &Tensor::raw_data);
  const auto found = std::ranges::find(recordings_, entry, &Recording::entry);
  if (found != recordings_.end() && (*found)->state == addresses) {
    recordings_.splice(recordings_.begin(), recordings_, found);
  } else {
    if (found != recordings_.end()) recordings_.erase(found);
    if (recordings_.size() == most_programs) recordings_.pop_back();
    Recording fresh{entry, addresses, {}, program.new_outputs(device)};
    for (const Tensor& input : given) {
      const bool needs_copy = !is_read_only_first(program.code(), resident + fresh.inputs.size());
      fresh.inputs.push_back(needs_copy ? Tensor(input.type(), device) : Tensor());
    }
    recordings_.push_front(std::make_shared<Recording>(std::move(fresh)));
  }

  Recording& recording = *recordings_.front();
  Program::Frame frame{call.inputs, recording.outputs, arena_};
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (recording.inputs[i].defined())
      (frame.inputs[resident + i] = recording.inputs[i]).copy_from(given[i]);
  }
  if (recording.replay) {
    // This one mostly converts the batch, so leaving it out of the recording saves copying that.
    program.launch(0, frame, device.stream());
    recording.replay(device.stream());
  } else {
    program.launch_all(frame, device.stream());
    recording.replay = program.record(frame, device, 1);
  }
  for (std::size_t i = 0; i < call.outputs.size(); ++i)
    call.outputs[i].copy_from(recording.outputs[i]);
}

Tensor indices_are_valid() {
  Trace& trace = *Trace::active();
  Tensor all = Tensor::full({{}, DType::boolean}, 1, trace.device);
  for (const IndexCheck& check : trace.graph.checks) {
    const Tensor extremes = trace.traced(check.extremes).to(DType::i64);
    all = all & ((extremes >= check.least) & (extremes <= check.most)).min();
  }
  return all;
}

}  // namespace tarn
