#pragma once

#include <filesystem>
#include <tarn/nn/pool_module.hpp>

namespace tarn::bench {

struct Workload {
  std::string name;
  nn::AnyModule module;
  Shape shape;
  /// Timed per call by the host's clock, so that the launch counts.
  bool is_latency;

  Pooling pooling() const { return dynamic_cast<const nn::PoolModule&>(*module).resolve(shape); }
};

/// On the host, each row's `cpu_batch` replaces its first extent.
std::vector<Workload> load_workloads(const std::filesystem::path& path, bool on_host);

}  // namespace tarn::bench
