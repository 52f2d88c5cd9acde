#pragma once

// A graph made ready for one device: kernels in order, and the memory that they work on.

#include <algorithm>
#include <list>

#include "core/src/graph/graph.hpp"
#include "core/src/threads.hpp"
#include "tarn/plan.hpp"

namespace tarn {

using BufferId = std::size_t;

struct Buffer {
  enum class Home : std::uint8_t { input, output, constant, arena };

  Home home = Home::arena;
  int64_t bytes = 0;
  Tensor constant{};
  /// Its offset in the arena, or its number among the inputs or the outputs.
  int64_t position = 0;
  /// If it is a part of another buffer of the arena. Until that is placed, `position` is within it.
  std::optional<BufferId> whole{};
};

struct Address {
  BufferId buffer;
  int64_t bytes = 0;
};

/// One kernel on the program's buffers.
struct Launch {
  std::string kernel;
  PlaceRef place;
  std::function<void(const Buffers&)> run;
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  std::optional<Address> scratch{};
  /// Unless it packs a weight or calls a module.
  std::optional<Plan> plan{};
  /// Those that are run one after another, in the same order on every rank.
  bool is_collective = false;

  bool reads(BufferId id) const { return std::ranges::count(inputs, id, &Address::buffer) > 0; }
  bool writes(BufferId id) const { return std::ranges::count(outputs, id, &Address::buffer) > 0; }
};

struct Code {
  /// The graph's outputs, and then the extremes of each of its checks.
  std::vector<TensorType> outputs;
  std::vector<IndexCheck> checks;
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  int64_t arena_bytes = 0;
  /// Whether a GPU runs it as a recorded graph, on dense copies of the inputs.
  bool replays = false;
  /// A digest of its sums over the ranks, in their order. It is 0 if there are none.
  std::uint64_t collectives = 0;
};

/// Places the buffers so that each reuses memory that earlier ones are done with.
void lay_out_arena(Code& code);

/// It is immutable: threads share it, and each call borrows a workspace of its own.
class Program {
 public:
  explicit Program(Code code) : code_(std::move(code)) {}

  const Code& code() const { return code_; }

  /// The inputs must have the strides that it was lowered for. It runs on the stream of `device`.
  Tensors run(const Tensors& inputs, const Device& device) const;
  /// The median microseconds of each launch, from its start until the device is idle.
  std::vector<double> profile(const Tensors& inputs, const Device& device, int runs) const;

  /// The memory of one call.
  struct Frame {
    Tensors inputs;
    Tensors outputs;
    std::shared_ptr<void> arena;
  };

  /// Likewise, in memory that Tarn does not own.
  struct RawFrame {
    std::span<void* const> inputs;
    std::span<void* const> outputs;
    void* arena;
  };

  // The parts of `run`, for a caller that keeps frames of its own.
  Tensors new_outputs(const Device& device) const;
  void launch(std::span<const Launch> launches, const Frame& frame, Stream stream) const;
  void launch(const RawFrame& frame, Stream stream) const;
  /// Some of its launches, which must have run once. It holds on to no memory of the frame.
  Work record(std::span<const Launch> launches, const Frame& frame, const Device& device) const;
  /// Throws if an index was out of range, and otherwise gives the graph's own outputs.
  Tensors checked(Tensors outputs) const;

 private:
  /// A frame that stays put, and the recording that runs on it.
  struct Workspace {
    Stream stream;
    Frame frame;
    Work replay;
  };

  Buffers buffers_of(const Launch& launch, const auto& frame, Stream stream) const;
  void replay(const Frame& call, const Device& device) const;

  Code code_;
  mutable ForkSafe<> mutex_;
  /// The most recently used first.
  mutable std::list<Workspace> idle_;
};

}  // namespace tarn
