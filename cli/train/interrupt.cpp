#include "cli/train/interrupt.hpp"

#include <atomic>
#include <csignal>
#include <ctime>

#include "cli/exit_status.hpp"

namespace tarn::cli {
namespace {

constinit std::atomic<int> received = 0;
constinit std::atomic<std::time_t> received_at = 0;

void on_signal(int signal) {
  const std::time_t now = std::time(nullptr);
  std::time_t first = 0;
  // `timeout` sends its signal twice, which is no impatient user.
  if (!received_at.compare_exchange_strong(first, now) && now > first + 1) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  received = signal;
}

}  // namespace

void defer_interrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, on_signal);
  // Under nohup it must stay ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, on_signal);
}

void stop_if_interrupted() {
  if (received != 0) throw Interrupted(received);
}

}  // namespace tarn::cli
