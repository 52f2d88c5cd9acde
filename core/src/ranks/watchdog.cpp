#include "core/src/ranks/watchdog.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace tarn {

Watchdog::Deadline::Deadline(Watchdog& watchdog, double seconds, std::string message,
                             std::function<bool()> is_done)
    : watchdog_(watchdog) {
  const std::scoped_lock lock(watchdog.mutex_);
  watchdog.entries_.push_front({seconds, std::move(message), std::move(is_done)});
  entry_ = watchdog.entries_.begin();
}

Watchdog::Deadline::~Deadline() {
  const std::scoped_lock lock(watchdog_.mutex_);
  watchdog_.entries_.erase(entry_);
}

void Watchdog::watch(const std::stop_token& stop) {
  // Counting ticks, unlike reading a clock, leaves out the time for which a job was suspended.
  constexpr std::chrono::duration<double> tick(0.1);
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(tick);
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      entry.seconds_left -= tick.count();
      if (entry.seconds_left > -tick.count()) continue;
      if (!entry.is_done || !entry.is_done()) {
        std::fprintf(stderr, "tarn: %s\n", entry.message.c_str());
        std::_Exit(EXIT_FAILURE);
      }
      entry.seconds_left = INFINITY;
    }
  }
}

}  // namespace tarn
