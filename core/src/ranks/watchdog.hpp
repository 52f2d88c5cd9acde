#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>

namespace tarn {

/// Ends the process when something takes too long. No exception can leave a blocked call of a
/// communication library, but a launcher ends the whole job once one of its processes has failed.
class Watchdog {
  struct Entry {
    double seconds_left;
    std::string message;
    std::function<bool()> is_done;
  };

 public:
  /// If it still exists after that many seconds, and any `is_done` says no, the process prints the
  /// message and exits with the status 1.
  class Deadline {
   public:
    Deadline(Watchdog& watchdog, double seconds, std::string message,
             std::function<bool()> is_done = {});
    ~Deadline();
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;

   private:
    Watchdog& watchdog_;
    std::list<Entry>::iterator entry_;
  };

 private:
  void watch(const std::stop_token& stop);

  std::mutex mutex_;
  /// The newest first.
  std::list<Entry> entries_;
  /// Last, so that it ends first.
  std::jthread thread_{[this](const std::stop_token& stop) { watch(stop); }};
};

}  // namespace tarn
