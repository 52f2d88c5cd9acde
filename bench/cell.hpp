#pragma once

#include <optional>

#include "bench/rig.hpp"
#include "bench/workloads.hpp"

namespace tarn::bench {

enum class Pass : std::uint8_t {
  forward,
  /// Forward and backward.
  train,
  /// Backward from i64 indices.
  indices,
};
inline const std::vector<std::string> pass_names{"forward", "train", "indices"};

struct Cell {
  const Workload* workload;
  DType dtype;
  MemoryFormat format;
  Pass pass;

  const std::string& pass_name() const { return pass_names[static_cast<int>(pass)]; }
};

/// Microseconds for one cell.
struct Timing {
  std::string kernel;
  double ours = 0;
  double copy = 0;
  std::optional<double> peer;
};

class Bench {
 public:
  Bench(const Device& device, bool with_peer)
      : device_(device), rig_(rig_for(device)), with_peer_(with_peer) {}

  std::string peer_name() const { return rig_->peer_name(); }

  /// Compiles the cells' kernels side by side.
  void prepare(const std::vector<Cell>& cells) const;

  /// The seconds that planning takes: the forward pass's, or for `train` the longer pass's.
  double first_call(const Cell& cell) const;

  /// Throws if our result is wrong. A peer whose result is wrong is not timed.
  Timing measure(const Cell& cell);

 private:
  std::vector<Tensor> random_sets(const TensorType& type);
  Timing measure_from_indices(const Cell& cell);
  double time(const Workload& workload, const Call& call);
  double time_copy(const Workload& workload, int64_t bytes);

  Device device_;
  std::unique_ptr<Rig> rig_;
  bool with_peer_;
  /// Random numbers on the device, which all inputs are cut from.
  Tensor noise_;
};

}  // namespace tarn::bench
