#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/device.hpp"

namespace tarn {

class RankGroup;

struct RankOptions {
  /// If a step, or a wait for the other ranks, takes longer, this process prints why and exits.
  double timeout_seconds = 600;
  /// Starts MPI even for a single rank, so that the cost of taking part can be measured.
  bool even_alone = false;
};

/// A cheap handle to the processes of one job, each of which is a rank. Every rank must make the
/// same calls that communicate, in the same order, and from one thread at a time. Such a call
/// throws if another rank has failed or ended.
class Ranks {
 public:
  /// This process alone.
  Ranks() = default;
  /// Those that a launcher such as mpirun or srun started, or this process alone if none did.
  /// Throws Unsupported if there are others, but no MPI that reaches them. Only the first call's
  /// options count. Unless OMP_NUM_THREADS is set, it divides a machine's cores among its ranks.
  static Ranks join(const RankOptions& options = {});

  int count() const;
  /// From 0.
  int rank() const;
  /// Likewise, among the ranks on this machine.
  int local_rank() const;
  bool is_first() const { return rank() == 0; }

  /// For "cuda", the GPU whose number is the local rank, or GPU 0 if this rank sees no such GPU.
  /// A name such as "cpu" or "cuda:1" means what it always does.
  Device device(std::string_view name) const;
  /// This rank's part of that many samples. Where parts differ, lower ranks have one more.
  Range share_of(int64_t samples) const;

  // The rest communicate.

  /// Each of the numbers, added up over the ranks.
  std::vector<double> sum(std::vector<double> numbers) const;
  /// Rank 0's text.
  std::string from_first(std::string text) const;
  /// Runs `work`. If that throws on any rank, this throws on all, with that rank's message.
  void together(const std::function<void()>& work) const;
  /// Throws InvalidArgument unless every rank has the same text for the setting.
  void require_same(std::string_view setting, const std::string& text) const;

  /// Null for a process alone.
  RankGroup* group() const { return group_; }

 private:
  RankGroup* group_ = nullptr;
};

}  // namespace tarn
