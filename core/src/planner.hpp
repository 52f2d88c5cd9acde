#pragma once

#include <map>
#include <tuple>

#include "core/src/signature.hpp"
#include "core/src/threads.hpp"
#include "tarn/plan.hpp"

namespace tarn {

struct NamedBackend {
  std::string name;
  std::shared_ptr<Backend> backend;
};

struct Plan::Data {
  Op op;
  Kernel kernel;
  Signature signature;
  /// The position in the device's line of the backend that made the kernel.
  std::size_t maker;
};

/// Asks a line of backends for kernels, and caches their answers.
class Planner {
 public:
  using Answer = std::variant<std::shared_ptr<const Plan::Data>, Declined>;

  explicit Planner(std::vector<NamedBackend> line) : line_(std::move(line)) {}

  const std::vector<NamedBackend>& line() const { return line_; }
  Answer plan(const Op& op);

 private:
  struct Entry {
    Answer answer;
    std::uint64_t last_use;
  };

  Answer prepare(const Op& op);
  Answer ask(const Op& op, std::size_t first, std::size_t end) const;
  Answer backward_from_saved(const PoolBackward& op);
  Answer backward_from_input(const PoolBackward& op);

  const std::vector<NamedBackend> line_;
  ForkSafe<> mutex_;
  /// By thread count too: a host kernel is right on any team, but fastest on its own.
  std::map<std::tuple<int, Op>, Entry, std::less<>> cache_;
  std::uint64_t clock_ = 0;
};

}  // namespace tarn
