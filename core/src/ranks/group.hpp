#pragma once

#include <array>
#include <exception>
#include <map>
#include <optional>

#include "core/src/ranks/transport.hpp"
#include "core/src/ranks/watchdog.hpp"

namespace tarn {

/// The ranks of this job. Whatever they do together starts with a meeting, and all meetings have
/// one form. So a rank that has failed, or is ending, can say so wherever the others are waiting.
class RankGroup {
 public:
  enum class Topic : std::uint8_t { ending, failure, success, machines, sum, bytes, batch, launch };
  using Numbers = std::array<int64_t, 2>;

  explicit RankGroup(double timeout_seconds);

  int rank() const { return transport_->rank(); }
  int count() const { return transport_->count(); }
  int local_rank() const { return local_rank_; }
  /// How many ranks run on the same cores as this one, itself included.
  int ranks_on_same_cores() const { return ranks_on_same_cores_; }

  /// Every rank's numbers. Throws if any came for another topic.
  std::vector<Numbers> meet(Topic topic, Numbers own = {});
  /// Tells the others of the exception that is being handled, unless they know of it.
  void announce_failure();
  void sum(std::vector<double>& numbers);
  /// Gives every rank the bytes of rank 0, which needs as many as the others.
  void broadcast(void* data, int64_t bytes);

  /// The first call for a device that is not the host communicates.
  Link& link(const Device& device, const Ranks& ranks);
  /// Ends the process unless its scope ends in time.
  Watchdog::Deadline deadline();
  /// Likewise for the work that has been queued on a linked device.
  void expect_to_finish(const Device& device);

 private:
  struct Word {
    int64_t topic;
    Numbers numbers;
  };
  struct Meeting {
    std::vector<Word> words;
    /// That of the lowest rank which had one.
    std::exception_ptr failure;
  };

  Meeting attend(Topic topic, Numbers own, std::string message = {});
  void find_local_ranks();
  void leave_at_exit();
  /// Waits until every rank is ending, since a launcher ends the rest once one has failed.
  void leave();

  double timeout_seconds_;
  std::string stalled_;
  Watchdog watchdog_;
  std::unique_ptr<Transport> transport_;
  std::map<const Backend*, std::unique_ptr<Link>> links_;
  std::optional<Watchdog::Deadline> queued_work_;
  /// The last exception that all ranks have heard of.
  std::exception_ptr known_failure_;
  int local_rank_ = 0;
  int ranks_on_same_cores_ = 1;
};

}  // namespace tarn
