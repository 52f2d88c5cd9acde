#pragma once

#include "nn/src/graph/trace.hpp"
#include "tarn/nn/compile.hpp"

namespace tarn::nn {

using BufferId = std::size_t;

struct Buffer {
  enum class Home : std::uint8_t { input, output, constant, arena };

  Home home = Home::arena;
  int64_t bytes = 0;
  Tensor constant{};
  /// Its place in the arena.
  int64_t offset = 0;
};

/// One kernel on the program's buffers.
struct Instruction {
  Step step;
  std::function<void(const Buffers&)> run;
  std::vector<BufferId> inputs;
  BufferId output;
  /// Where in the output buffer it writes, in bytes.
  int64_t output_offset = 0;
  std::optional<BufferId> scratch{};
};

/// The instructions in order, and their memory.
struct Code {
  TensorType output;
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  int64_t arena_bytes = 0;
  /// False if an instruction calls back into a module, which may allocate or wait.
  bool only_kernels = true;
};

/// Chooses the layouts and the kernels for a fused graph. Without `with_weights` the code cannot
/// run.
Code lower(Graph graph, NodeId output, const Device& device, const CompileOptions& options,
           bool with_weights);

/// Places the buffers so that each reuses memory that earlier ones are done with.
void lay_out_arena(Code& code);

}  // namespace tarn::nn
