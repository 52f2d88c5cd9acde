#include "bench/rig.hpp"

#include <algorithm>
#include <chrono>

namespace tarn::bench {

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
  using Clock = std::chrono::steady_clock;
  constexpr auto budget = std::chrono::milliseconds(60);
  constexpr std::size_t fewest_rounds = 9;
  int turn = 0;
  const auto round = [&] {
    const auto start = Clock::now();
    for (int i = 0; i < calls_per_round; ++i) call(turn++ % rotation);
    device.synchronize();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() /
           calls_per_round;
  };
  while (turn < rotation) round();
  std::vector<double> times;
  for (const auto end = Clock::now() + budget; times.size() < fewest_rounds || Clock::now() < end;)
    times.push_back(round());
  return median(times);
}

}  // namespace tarn::bench
