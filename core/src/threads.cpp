#include "core/src/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <memory>
#include <shared_mutex>

namespace tarn {
namespace {

/// Shared by whoever delays a fork, and taken whole by the fork.
constinit std::shared_mutex gate;
constinit thread_local int delays = 0;

void before_fork() {
  // GCC's OpenMP would wait in the child for this thread's team. Both sides start a new one.
  omp_pause_resource_all(omp_pause_soft);
  // A thread that delays forks may fork itself: CUDA's driver does while it starts.
  if (delays == 0) gate.lock();
}

void in_parent() {
  if (delays == 0) gate.unlock();
}

void in_child() {
  // The lock knows its owner by a thread id, which has changed.
  std::construct_at(&gate);
  if (delays > 0) gate.lock_shared();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

int granted_threads() {
  if (omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  return std::min(omp_get_max_threads(), omp_get_thread_limit());
}

void DelaysFork::begin() {
  if (delays++ == 0) gate.lock_shared();
}

void DelaysFork::end() {
  if (--delays == 0) gate.unlock_shared();
}

}  // namespace tarn
