#pragma once

#include <functional>
#include <memory>
#include <tarn/tensor.hpp>
#include <vector>

namespace tarn::bench {

/// How many sets of tensors take turns, so that no call finds its own data in a cache.
inline constexpr int rotation = 4;

/// Does the work once, on one set of tensors.
using Call = std::function<void(int set)>;

/// What a peer is asked to compute. It writes `y`, and for training `dx`.
struct Problem {
  Pool op;
  bool train;
  std::vector<Tensor> x, dy, y, dx;
};

/// The clock, the copy and the peer library of one kind of hardware.
class Rig {
 public:
  virtual ~Rig() = default;

  /// The median microseconds of a call, when calls follow each other without a gap.
  virtual double time(const Call& call) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;

  virtual std::string peer_name() const = 0;
  /// Empty if the peer is not linked or cannot express the problem.
  virtual Call peer(const Problem& problem) = 0;
};

std::unique_ptr<Rig> host_rig();
std::unique_ptr<Rig> cuda_rig(const Device& device);
std::unique_ptr<Rig> rig_for(const Device& device);

double median(std::vector<double> values);

/// The median microseconds of a call by the host's clock, in rounds that each end with the device
/// idle.
double wall_time(const Call& call, const Device& device, int calls_per_round);

/// The same for two calls. Their rounds alternate, so that a busy host slows both alike.
std::pair<double, double> wall_times(const Call& first, const Call& second, const Device& device,
                                     int calls_per_round);

}  // namespace tarn::bench
