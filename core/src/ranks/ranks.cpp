#include "tarn/ranks.hpp"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <cstdlib>

#include "core/src/ranks/group.hpp"
#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn {
namespace {

/// Ranks that each start a thread for every core would mostly wait for each other.
void divide_cores(int ranks) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  omp_set_num_threads(std::clamp(omp_get_num_procs() / ranks, 1, omp_get_max_threads()));
}

}  // namespace

Ranks Ranks::join(const RankOptions& options) {
  if (!(options.timeout_seconds > 0)) throw InvalidArgument("the timeout must be positive");
  // Never destroyed, since it takes leave of the others at exit.
  static RankGroup* group = nullptr;
  if (group == nullptr && (options.even_alone || is_one_of_several())) {
    group = new RankGroup(options.timeout_seconds);
    divide_cores(group->ranks_on_same_cores());
  }
  Ranks ranks;
  ranks.group_ = group;
  return ranks;
}

int Ranks::count() const { return group_ != nullptr ? group_->count() : 1; }
int Ranks::rank() const { return group_ != nullptr ? group_->rank() : 0; }
int Ranks::local_rank() const { return group_ != nullptr ? group_->local_rank() : 0; }

Device Ranks::device(std::string_view name) const {
  if (local_rank() == 0 || name.find(':') != std::string_view::npos) return Device(name);
  try {
    return Device(fmt::format("{}:{}", name, local_rank()));
  } catch (const Unsupported&) {
    // The host is one device, and a launcher may show each rank only its own GPU.
    return Device(name);
  }
}

Range Ranks::share_of(int64_t samples) const {
  const auto start = [&](int64_t own) {
    return samples / count() * own + std::min(own, samples % count());
  };
  return {start(rank()), start(rank() + 1)};
}

std::vector<double> Ranks::sum(std::vector<double> numbers) const {
  if (group_ != nullptr) group_->sum(numbers);
  return numbers;
}

std::string Ranks::from_first(std::string text) const {
  if (group_ == nullptr) return text;
  int64_t length = std::ssize(text);
  group_->broadcast(&length, sizeof(length));
  text.resize(length);
  group_->broadcast(text.data(), length);
  return text;
}

void Ranks::together(const std::function<void()>& work) const {
  if (group_ == nullptr) return work();
  try {
    work();
  } catch (...) {
    group_->announce_failure();
    throw;
  }
  group_->meet(RankGroup::Topic::success);
}

void Ranks::require_same(std::string_view setting, const std::string& text) const {
  together([&] {
    if (const std::string first = from_first(text); first != text)
      throw InvalidArgument(fmt::format("{}: it is {}, but on rank 0 it is {}", setting,
                                        printable(text), printable(first)));
  });
}

}  // namespace tarn
