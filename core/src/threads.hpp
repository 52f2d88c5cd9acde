#pragma once

#include <mutex>

namespace tarn {

/// How many threads a parallel region that starts here is sure to get.
int granted_threads();

/// While one of these exists, `fork` on another thread waits. A child has only the thread that
/// forked, so it would wait for ever for a lock that any other thread held.
class DelaysFork {
 public:
  DelaysFork() { begin(); }
  ~DelaysFork() { end(); }
  DelaysFork(const DelaysFork&) = delete;
  DelaysFork& operator=(const DelaysFork&) = delete;

  static void begin();
  static void end();
};

/// A mutex that a forked child never finds locked.
template <class Base = std::mutex>
class ForkSafe {
 public:
  void lock() {
    DelaysFork::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    DelaysFork::end();
  }

 private:
  Base mutex_;
};

}  // namespace tarn
