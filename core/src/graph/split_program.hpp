#pragma once

#include "core/src/graph/build.hpp"

namespace tarn {

/// A function and its gradient as two programs, for a caller that has a tape and an allocator of
/// its own. It takes raw memory, and allocates nothing.
class SplitProgram {
 public:
  struct Input {
    TensorType type;
    Shape strides;
    bool wants_gradient = false;
  };
  /// An input that is left out reaches the function as an undefined tensor.
  using Inputs = std::vector<std::optional<Input>>;
  /// It may assign new values to its inputs. Only its first result has a gradient.
  using Function = std::function<Tensors(Tensors& inputs)>;

  /// The results are stored in `formats`, and each gradient in the type of its input.
  SplitProgram(const Function& function, const Inputs& inputs,
               const std::vector<MemoryFormat>& formats, const Device& device,
               const BuildOptions& options);

  /// The memory is that of the inputs, the results, `kept_bytes()` and the code's arena.
  void forward(std::span<void* const> memory, Stream stream) const;
  /// The memory is that of the operands that it `reads`, the kept bytes, dy, the gradients that are
  /// wanted, and the code's arena. dy lies like the first result.
  void backward(std::span<void* const> memory, Stream stream) const;

  const Code& forward_code() const { return forward_->code(); }
  /// It has no launches if no gradient is wanted.
  const Code& backward_code() const { return backward_->code(); }
  int64_t kept_bytes() const { return kept_bytes_; }
  /// Positions among the inputs and then the results.
  const std::vector<std::size_t>& reads() const { return reads_; }

 private:
  void append_kept(std::vector<void*>& addresses, void* kept) const;

  std::unique_ptr<const Program> forward_;
  std::unique_ptr<const Program> backward_;
  /// The positions of the inputs that are not left out.
  std::vector<std::size_t> given_;
  std::size_t input_count_;
  std::vector<int64_t> kept_offsets_;
  std::vector<std::size_t> reads_;
  int64_t kept_bytes_ = 0;
};

}  // namespace tarn
