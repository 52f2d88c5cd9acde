#include "tarn/device.hpp"

#include <fmt/ranges.h>

#include <charconv>

#include "core/src/builtin_backends.hpp"
#include "core/src/memory_pool.hpp"
#include "core/src/planner.hpp"

namespace tarn {

struct Device::State {
  State(std::string device_name, std::vector<NamedBackend> line)
      : name(std::move(device_name)),
        planner(std::move(line)),
        memory(*planner.line().back().backend) {}

  std::string name;
  Planner planner;
  MemoryPool memory;
};

namespace {

struct Devices {
  /// Recursive, because a backend's factory may open another device.
  ForkSafe<std::recursive_mutex> mutex;
  Registry registry = builtin_backends();
  std::map<std::string, std::unique_ptr<Device::State>, std::less<>> opened;
};

/// Never destroyed, so that static tensors can outlive it and the GPU's runtime.
Devices& devices() {
  static auto* const all = new Devices;
  return *all;
}

NamedBackend open_backend(std::string_view name, int index) {
  const auto& factories = devices().registry.factories;
  const auto found = factories.find(name);
  if (found == factories.end()) {
    throw InvalidArgument(fmt::format("unknown backend \"{}\"; use one of {}", name,
                                      fmt::join(Device::names(), ", ")));
  }
  try {
    std::shared_ptr<Backend> backend = found->second(index);
    if (backend == nullptr) throw Unsupported("its factory returned null");
    return {found->first, std::move(backend)};
  } catch (const Unsupported& error) {
    throw Unsupported(fmt::format("{} is not available: {}", name, error.what()));
  }
}

Device::State* open_device(std::string_view spelling) {
  const std::string_view name = spelling.substr(0, spelling.find(':'));
  int index = 0;
  if (name != spelling) {
    const char* end = spelling.data() + spelling.size();
    const auto parsed = std::from_chars(name.data() + name.size() + 1, end, index);
    if (parsed.ec != std::errc{} || parsed.ptr != end || index < 0) {
      throw InvalidArgument(
          fmt::format(R"(bad device "{}"; write it like "cpu" or "cuda:1")", spelling));
    }
  }
  if (name == "cpu" && index != 0) throw Unsupported("there is only one cpu device");
  const std::string key = index == 0 ? std::string(name) : fmt::format("{}:{}", name, index);

  Devices& all = devices();
  const std::scoped_lock lock(all.mutex);
  if (const auto found = all.opened.find(key); found != all.opened.end())
    return found->second.get();
  std::vector<NamedBackend> line;
  for (const std::string& member :
       name == "cpu" ? all.registry.cpu_line : std::vector{std::string(name)}) {
    line.push_back(open_backend(member, index));
  }
  return (all.opened[key] = std::make_unique<Device::State>(key, std::move(line))).get();
}

}  // namespace

void register_backend(const std::string& name, BackendFactory factory) {
  Devices& all = devices();
  const std::scoped_lock lock(all.mutex);
  if (name.empty() || name.find(':') != std::string::npos) {
    throw InvalidArgument(
        fmt::format("bad backend name \"{}\": it must not be empty or hold a colon", name));
  }
  if (name == "cpu" || !all.registry.factories.emplace(name, std::move(factory)).second) {
    throw InvalidArgument(fmt::format("the backend name \"{}\" is taken", name));
  }
}

void join_cpu(const std::string& name) {
  Devices& all = devices();
  const std::scoped_lock lock(all.mutex);
  if (!open_backend(name, 0).backend->is_host()) {
    throw InvalidArgument(
        fmt::format("{} cannot join \"cpu\": its memory is not the host's", name));
  }
  if (all.opened.contains("cpu")) {
    throw InvalidArgument(
        "the device \"cpu\" is already in use; call join_cpu at the start of the program, "
        "and make no tensors on that device in the backend's constructor");
  }
  all.registry.cpu_line.insert(all.registry.cpu_line.begin(), name);
}

Device::Device() {
  static State* const cpu = open_device("cpu");
  state_ = cpu;
}

Device::Device(std::string_view name) : state_(open_device(name)) {}

std::vector<std::string> Device::names() {
  Devices& all = devices();
  const std::scoped_lock lock(all.mutex);
  std::vector<std::string> names{"cpu"};
  for (const auto& item : all.registry.factories) names.push_back(item.first);
  return names;
}

const std::string& Device::name() const { return state_->name; }

std::string Device::description() const {
  const auto& line = state_->planner.line();
  if (line.size() == 1) return backend().description();
  std::vector<std::string_view> members;
  members.reserve(line.size());
  for (const NamedBackend& member : line) members.emplace_back(member.name);
  return fmt::format("asks {}", fmt::join(members, ", then "));
}

Backend& Device::backend() const { return *state_->planner.line().back().backend; }

Device Device::on_stream(Stream stream) const {
  // Memory is reused per handle, and this one handle names a different stream in every thread.
  constexpr std::uintptr_t cuda_stream_per_thread = 2;
  if (reinterpret_cast<std::uintptr_t>(stream) == cuda_stream_per_thread) {
    throw InvalidArgument("cudaStreamPerThread cannot be used; create a stream for each thread");
  }
  Device device = *this;
  device.stream_ = stream;
  return device;
}

std::variant<Plan, Declined> Device::try_plan(const Op& op) const {
  Planner::Answer answer = state_->planner.plan(op);
  if (auto* declined = std::get_if<Declined>(&answer)) return std::move(*declined);
  return Plan(std::get<0>(std::move(answer)), *this);
}

void throw_declined(const Device& device, const Op& op, const Declined& declined) {
  throw Unsupported(
      fmt::format("{} cannot run {} ({})", device.name(), to_string(op), declined.reason));
}

Plan Device::plan(const Op& op) const {
  auto answer = try_plan(op);
  if (const auto* declined = std::get_if<Declined>(&answer)) throw_declined(*this, op, *declined);
  return std::get<Plan>(std::move(answer));
}

std::shared_ptr<void> Device::allocate(int64_t bytes) const {
  if (bytes < 0) throw InvalidArgument(fmt::format("cannot allocate {} bytes", bytes));
  return state_->memory.allocate(bytes, stream_);
}

void Device::empty_cache() const { state_->memory.empty_cache(); }

MemoryUse Device::memory_use() const { return state_->memory.use(); }

}  // namespace tarn
