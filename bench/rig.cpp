#include "bench/rig.hpp"

#include <algorithm>
#include <chrono>

namespace tarn::bench {
namespace {

std::vector<double> median_times(const std::vector<Call>& calls, const Device& device,
                                 int calls_per_round) {
  using Clock = std::chrono::steady_clock;
  constexpr auto budget_each = std::chrono::milliseconds(60);
  constexpr std::size_t fewest_rounds = 9;
  int turn = 0;
  const auto round = [&](const Call& call) {
    const auto start = Clock::now();
    for (int i = 0; i < calls_per_round; ++i) call(turn++ % rotation);
    device.synchronize();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() /
           calls_per_round;
  };
  for (const Call& call : calls) {
    for (turn = 0; turn < rotation;) round(call);
  }
  std::vector<std::vector<double>> times(calls.size());
  const auto end = Clock::now() + budget_each * std::ssize(calls);
  while (times[0].size() < fewest_rounds || Clock::now() < end) {
    for (std::size_t i = 0; i < calls.size(); ++i) times[i].push_back(round(calls[i]));
  }
  std::vector<double> medians(calls.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

}  // namespace

std::unique_ptr<Rig> rig_for(const Device& device) {
  if (device.backend().is_host()) return host_rig();
#ifdef TARN_WITH_CUDA
  return cuda_rig(device);
#else
  throw Unsupported("there is no clock for " + device.name());
#endif
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double wall_time(const Call& call, const Device& device, int calls_per_round) {
  return median_times({call}, device, calls_per_round)[0];
}

std::pair<double, double> wall_times(const Call& first, const Call& second, const Device& device,
                                     int calls_per_round) {
  const std::vector<double> times = median_times({first, second}, device, calls_per_round);
  return {times[0], times[1]};
}

}  // namespace tarn::bench
