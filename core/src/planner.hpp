#pragma once

#include <tuple>

#include "core/src/bounded_cache.hpp"
#include "core/src/ops/rules.hpp"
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
  bool is_last_resort = false;
};

[[noreturn]] void throw_declined(const Device& device, const Op& op, const Declined& declined);

/// Asks a line of backends for kernels, and caches their answers.
class Planner {
 public:
  using Answer = std::variant<std::shared_ptr<const Plan::Data>, Declined>;

  explicit Planner(std::vector<NamedBackend> line) : line_(std::move(line)) {}

  const std::vector<NamedBackend>& line() const { return line_; }
  Answer plan(const Op& op);

 private:
  Answer prepare(const Op& op);
  Answer ask(const Op& op, std::size_t first, std::size_t end) const;
  Answer backward_from_saved(const PoolBackward& op);
  Answer backward_from_input(const PoolBackward& op);

  const std::vector<NamedBackend> line_;
  /// By thread count too: a host kernel is right on any team, but fastest on its own.
  BoundedCache<std::tuple<int, Op>, Answer> cache_{8192};
};

}  // namespace tarn
