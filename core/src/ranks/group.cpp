#include "core/src/ranks/group.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn {
namespace {

/// How long a rank that has failed waits to be heard, before it ends the job by itself.
constexpr double seconds_to_be_heard = 30;

enum FailureKind : std::uint8_t { invalid_argument, unsupported, other };

std::pair<FailureKind, std::string> current_failure() {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return {invalid_argument, error.what()};
  } catch (const Unsupported& error) {
    return {unsupported, error.what()};
  } catch (const std::exception& error) {
    return {other, error.what()};
  } catch (...) {
    return {other, "it threw something that is no std::exception"};
  }
}

std::exception_ptr failure_of(int64_t kind, const std::string& message) {
  return kind == invalid_argument ? std::make_exception_ptr(InvalidArgument(message))
         : kind == unsupported    ? std::make_exception_ptr(Unsupported(message))
                                  : std::make_exception_ptr(Error(message));
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int64_t hash_of(std::string_view bytes) {
  return static_cast<int64_t>(std::hash<std::string_view>()(bytes));
}

/// The cores that this process may use, as bits.
std::string allowed_cores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return {reinterpret_cast<const char*>(&cores), sizeof(cores)};
}

}  // namespace

RankGroup::RankGroup(double timeout_seconds)
    : timeout_seconds_(timeout_seconds),
      stalled_(fmt::format("the ranks did not all start within {} s", timeout_seconds)) {
  const auto waiting = deadline();
  transport_ = open_transport();
  stalled_ = fmt::format(
      "rank {} on {} ends the job, because it has waited for {} s. Another rank has died or "
      "stalled, or else the timeout is too short for this work.",
      rank(), printable(host_name()), timeout_seconds);
  find_local_ranks();
  leave_at_exit();
}

void RankGroup::find_local_ranks() {
  const Numbers place{hash_of(host_name()), hash_of(allowed_cores())};
  const std::vector<Numbers> all = meet(Topic::machines, place);
  const auto is_local = [&](const Numbers& other) { return other[0] == place[0]; };
  local_rank_ = static_cast<int>(std::count_if(all.begin(), all.begin() + rank(), is_local));
  ranks_on_same_cores_ = static_cast<int>(std::ranges::count(all, place));
}

Watchdog::Deadline RankGroup::deadline() { return {watchdog_, timeout_seconds_, stalled_}; }

RankGroup::Meeting RankGroup::attend(Topic topic, Numbers own, std::string message) {
  const auto waiting = deadline();
  const Word word{static_cast<int64_t>(topic), own};
  std::vector<Word> words(count());
  transport_->gather(&word, words.data(), sizeof(Word));
  const auto failed = std::ranges::find(words, static_cast<int64_t>(Topic::failure), &Word::topic);
  if (failed == words.end()) return {std::move(words), nullptr};

  const auto from = static_cast<int>(failed - words.begin());
  const auto [kind, length] = failed->numbers;
  message.resize(length);
  transport_->broadcast(message.data(), length, from);
  return {std::move(words), failure_of(kind, fmt::format("rank {}: {}", from, message))};
}

std::vector<RankGroup::Numbers> RankGroup::meet(Topic topic, Numbers own) {
  const Meeting meeting = attend(topic, own);
  if (meeting.failure) std::rethrow_exception(known_failure_ = meeting.failure);
  std::vector<Numbers> all;
  for (const Word& word : meeting.words) {
    if (word.topic != static_cast<int64_t>(topic)) {
      const std::string message = fmt::format(
          word.topic == static_cast<int64_t>(Topic::ending)
              ? fmt::runtime("rank {} has ended, while rank {} still needs it")
              : fmt::runtime("ranks {} and {} are out of step; all must make the same calls"),
          all.size(), rank());
      std::rethrow_exception(known_failure_ = failure_of(other, message));
    }
    all.push_back(word.numbers);
  }
  return all;
}

void RankGroup::announce_failure() {
  if (std::exchange(known_failure_, std::current_exception()) == std::current_exception()) return;
  const auto [kind, message] = current_failure();
  // The others may be inside a step, where they cannot hear it.
  const Watchdog::Deadline unheard(watchdog_, std::min(seconds_to_be_heard, timeout_seconds_),
                                   fmt::format("rank {}: {}", rank(), printable(message)));
  attend(Topic::failure, {kind, std::ssize(message)}, message);
}

void RankGroup::sum(std::vector<double>& numbers) {
  const std::vector<Numbers> sizes = meet(Topic::sum, {std::ssize(numbers)});
  if (std::ranges::count(sizes, sizes[0]) != count())
    throw InvalidArgument("the ranks must add up lists of the same length");
  const auto waiting = deadline();
  transport_->sum(numbers.data(), std::ssize(numbers), DType::f64, nullptr);
}

void RankGroup::broadcast(void* data, int64_t bytes) {
  const std::vector<Numbers> sizes = meet(Topic::bytes, {bytes});
  if (std::ranges::count(sizes, sizes[0]) != count())
    throw InvalidArgument("the ranks have tensors of different sizes");
  const auto waiting = deadline();
  transport_->broadcast(data, bytes, 0);
}

Link& RankGroup::link(const Device& device, const Ranks& ranks) {
  if (device.backend().is_host()) return *transport_;
  std::unique_ptr<Link>& known = links_[&device.backend()];
  if (known != nullptr) return *known;
  auto* linkable = dynamic_cast<Linkable*>(&device.backend());
  if (linkable == nullptr) throw Unsupported(device.name() + " cannot work with other ranks");
  const auto waiting = deadline();
  known = linkable->link(ranks);
  // Once more, to come before the device's own handlers: the others may still need the device.
  leave_at_exit();
  return *known;
}

void RankGroup::expect_to_finish(const Device& device) {
  if (const auto found = links_.find(&device.backend()); found != links_.end())
    queued_work_.emplace(watchdog_, timeout_seconds_, stalled_,
                         found->second->mark(device.stream()));
}

void RankGroup::leave_at_exit() {
  static RankGroup* const group = this;
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner && group->transport_->is_open()) group->leave();
  });
}

void RankGroup::leave() {
  const auto is_ending = [](const Word& word) {
    return word.topic == static_cast<int64_t>(Topic::ending);
  };
  while (!std::ranges::all_of(attend(Topic::ending, {}).words, is_ending)) {
  }
  queued_work_.reset();
  const auto waiting = deadline();
  transport_->finish();
}

}  // namespace tarn
