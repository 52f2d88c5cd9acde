#pragma once

#include "core/src/graph/program_cache.hpp"
#include "tarn/ranks.hpp"

namespace tarn {

/// Runs functions that update tensors in place, such as a step of training. Each is built once for
/// its inputs' types, and on a GPU replayed. They all share one arena, so one thread may call at a
/// time, and always on the same stream.
class StatefulPrograms {
 public:
  /// It assigns new values, of the same types, to any of `state`, and returns other results.
  using Function = std::function<Tensors(Tensors& state, const Tensors& inputs)>;

  /// All the ranks run a function together if it has a Collective.
  explicit StatefulPrograms(const BuildOptions& options, const Ranks& ranks = {});

  /// `state` is dense, and is overwritten. A replay is recorded again if any of it has moved.
  /// `words` must tell the function from any other. Inputs and results may be undefined.
  ///
  /// It returns once the results are known, while the device may still be updating the state.
  /// Inputs may be on the host, and then so are the results. Results without axes always are.
  Tensors run(const Function& function, const Tensors& state, const Tensors& inputs,
              std::vector<int64_t> words);

  /// The kernels that tuning has chosen so far. Programs that are built later follow them.
  const Choices& choices() const { return *choices_; }
  /// Also forgets the programs that were built with others.
  void set_choices(Choices choices);

  int64_t arena_bytes() const { return arena_bytes_; }

 private:
  struct Recording;

  void make_room(int64_t arena_bytes, const Device& device);
  /// The first `resident` inputs stay where they are.
  Recording& recording_for(const std::shared_ptr<const ProgramCache::Entry>& entry,
                           const Tensors& inputs, std::size_t resident, const Device& device);
  /// Waits until every rank is ready to run such code, and returns the recording that it may use.
  Recording* agreed_with_ranks(const Code& code, Recording* recording);
  /// Runs it, and returns the results where `run` says that they are.
  Tensors results_of(const Program& program, const Tensors& given, Recording* recording,
                     const Device& device, bool is_from_host) const;
  /// Replays it if it has been recorded, and has the side stream wait for the results.
  void launch(const Program& program, Program::Frame frame, Recording* recording,
              const Device& device) const;

  std::shared_ptr<Choices> choices_ = std::make_shared<Choices>();
  BuildOptions options_;
  Ranks ranks_;
  int64_t runs_with_ranks_ = 0;
  std::unique_ptr<ProgramCache> programs_;
  /// For copies to and from the host, which then go on beside the work.
  std::shared_ptr<void> side_stream_;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  /// The most recently used first.
  std::list<std::shared_ptr<Recording>> recordings_;
};

/// In a trace, one bool that says whether all the indices so far were in range. A program reports
/// a bad one only after it has run, so it must not let that change its state.
Tensor indices_are_valid();

}  // namespace tarn
