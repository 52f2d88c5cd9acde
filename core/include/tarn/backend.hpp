#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tarn/ops.hpp"

namespace tarn {

/// A backend's queue of work, such as a `cudaStream_t`. Null is the default one.
using Stream = void*;

/// The memory of one run, in the order that the operator lists.
struct Buffers {
  std::array<const void*, Fused::most_inputs> in{};
  std::array<void*, Fused::most_outputs> out{};
  /// `Kernel::scratch_bytes`, aligned to `scratch_alignment`.
  void* scratch = nullptr;
  Stream stream = nullptr;
};

inline constexpr int64_t scratch_alignment = 256;

/// One operator, ready to run. It holds no data, and threads may run it at the same time.
struct Kernel {
  std::string name;
  std::function<void(const Buffers&)> run;
  int64_t scratch_bytes = 0;
  /// The size of `Winners::saved`, the same in the forward and the backward kernel.
  int64_t saved_bytes = 0;
  /// Turns a weight, which is the operator's second input, from `in[0]` into `packed_bytes` in
  /// `out[0]`. Without it, `run` takes the weight as it is.
  std::function<void(const Buffers&)> pack{};
  int64_t packed_bytes = 0;
  /// The operator that `run` carries out, if the backend used `Convolution::free_format`.
  std::optional<Op> rearranged{};
  /// Does now what the first `run` would otherwise do, such as compiling. A model's kernels do
  /// this side by side.
  std::function<void()> warm_up{};
  /// The one in which it takes a convolution's weight unpacked, or gives that weight's gradient.
  MemoryFormat weight_format = MemoryFormat::channels_first;
  /// For a Fused program, whether it stores what follows from a reduction just once. Such a result
  /// may then overwrite an input that nothing else in the program depends on.
  bool stores_rows_once = false;
};

/// Why a backend will not run a valid operator.
struct Declined {
  std::string reason;
};

using Prepared = std::variant<Kernel, Declined>;

/// Work that can be queued on a stream.
using Work = std::function<void(Stream)>;

/// Memory and kernels for one piece of hardware. Any thread may call any method.
class Backend {
 public:
  struct Task {
    Work work;
    /// The positions of the earlier tasks that it must wait for.
    std::vector<std::size_t> after{};
  };

  virtual ~Backend() = default;

  /// The hardware and libraries, in a line.
  virtual std::string description() const = 0;

  /// `op` is valid and not empty. A backend that accepts `Winners::saved` accepts its backward.
  virtual Prepared prepare(const Op& op) = 0;

  /// Whether it is so slow that a device which has other backends would rather give them an
  /// operator in parts.
  virtual bool is_last_resort() const { return false; }

  /// Whether the CPU can address this backend's memory.
  virtual bool is_host() const = 0;
  /// Memory aligned to `scratch_alignment`, or null if there is none. The device reuses it.
  virtual void* allocate(int64_t bytes) = 0;
  /// Waits for any work that still uses the memory.
  virtual void release(void* memory) noexcept = 0;
  /// Hears of each block that is handed out on a stream other than the default one. If that is
  /// being recorded, as in a CUDA graph, the recording must hold on to the block.
  virtual void lend_to_recording(const std::shared_ptr<void>& /*block*/, Stream /*stream*/) {}
  /// Whether work on `stream` is being recorded, so that nothing can wait for it.
  virtual bool is_recording(Stream /*stream*/) { return false; }
  /// How much freed memory the device may keep for reuse.
  virtual int64_t reuse_limit() const = 0;

  /// Both return once the host memory is free to use.
  virtual void upload(void* to, const void* from_host, int64_t bytes, Stream stream) = 0;
  virtual void download(void* to_host, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  /// A stream that runs beside all others. Without one, its work goes to the default stream.
  virtual std::shared_ptr<void> new_stream() { return nullptr; }
  /// Later work on `waiter` starts after what has been queued on `other` so far.
  virtual void order_after(Stream /*waiter*/, Stream other) { synchronize(other); }

  /// `work` in the form that is cheapest to repeat, such as a CUDA graph. It has run once before,
  /// and only runs kernels, always on the same buffers.
  virtual Work record(Work work) { return work; }
  /// Likewise for tasks, which it may run side by side. By default it records them in order.
  virtual Work record_tasks(std::vector<Task> tasks);
};

/// A backend on ordinary memory. Its `prepare` runs Fill and Copy, and declines the rest.
class HostBackend : public Backend {
 public:
  Prepared prepare(const Op& op) override;

  bool is_host() const final { return true; }
  void* allocate(int64_t bytes) override;
  void release(void* memory) noexcept override;
  int64_t reuse_limit() const override;
  void upload(void* to, const void* from_host, int64_t bytes, Stream stream) final;
  void download(void* to_host, const void* from, int64_t bytes, Stream stream) final;
  void synchronize(Stream /*stream*/) override {}
};

/// Opens a backend, or throws Unsupported with the reason. `index` is the 1 in "cuda:1".
using BackendFactory = std::function<std::shared_ptr<Backend>(int index)>;

/// Makes `Device(name)` work.
void register_backend(const std::string& name, BackendFactory factory);

/// Puts a registered host backend first in the line that the device "cpu" asks.
/// Call it before anything uses "cpu".
void join_cpu(const std::string& name);

}  // namespace tarn
