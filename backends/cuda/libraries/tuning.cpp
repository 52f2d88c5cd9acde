#include "backends/cuda/libraries/tuning.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "backends/cuda/libraries/handles.hpp"
#include "core/src/files/disk_cache.hpp"
#include "core/src/ops/rules.hpp"

namespace tarn::cuda {
namespace {

std::atomic<int64_t> tuned = 0;

constexpr float unusable = std::numeric_limits<float>::infinity();

/// In every floating-point type, bytes of the one are a small number and of the other NaN.
constexpr int small_byte = 0x11;
constexpr int nan_byte = 0xff;

/// Tensors and a stream for trying an operator's kernels on.
class TestBed {
 public:
  TestBed(const Site& site, const Op& op) : site_(site) {
    const Signature types = signature(op, {});
    types_ = types.inputs;
    types_.push_back(types.outputs[0]);
    for (const TensorType& type : types_) memory_.push_back(try_allocate(type.bytes()));
    const auto* layer = std::get_if<ConvolutionLayer>(&op);
    accumulates_ = layer != nullptr && layer->accumulate;
  }

  /// It takes less care over a kernel that is plainly slower than `to_beat`.
  float milliseconds(const Kernel& kernel, float to_beat) {
    if (scratch_ == nullptr || kernel.scratch_bytes > scratch_bytes_) {
      scratch_ = nullptr;
      scratch_ = try_allocate(scratch_bytes_ = kernel.scratch_bytes);
    }
    if (scratch_ == nullptr || std::ranges::count(memory_, nullptr) > 0) return unusable;
    Buffers buffers{.out = {memory_.back().get()}, .scratch = scratch_.get()};
    for (std::size_t i = 0; i + 1 < memory_.size(); ++i) buffers.in.at(i) = memory_[i].get();
    const Work once = [&](Stream stream) {
      buffers.stream = stream;
      kernel.run(buffers);
    };
    float first = 0;
    try {
      fill(std::nullopt);
      once(stream_.get());
      first = time(once);
      if (first > 1.5F * to_beat + 0.05F) return first;
      if (!treats_nan_rightly(once)) return unusable;
    } catch (const Error&) {
      return unusable;
    }
    fill(std::nullopt);
    // As a graph, because with a small batch the cost of launching would hide the kernels' own.
    const int repeats = first > 0.3F ? 1 : 3;
    const Work replay = site_.backend.record([&](Stream stream) {
      for (int i = 0; i < repeats; ++i) once(stream);
    });
    return std::min({time(replay), time(replay), time(replay)}) / static_cast<float>(repeats);
  }

 private:
  /// Null if the GPU has no room.
  std::shared_ptr<void> try_allocate(int64_t bytes) const {
    bytes = std::max<int64_t>(bytes, 1);
    void* memory = site_.backend.allocate(bytes);
    if (memory == nullptr) {
      empty_cache(site_.gpu.index);
      memory = site_.backend.allocate(bytes);
    }
    return {memory, [this](void* old) { site_.backend.release(old); }};
  }

  void fill(std::optional<std::size_t> spoilt) const {
    for (std::size_t i = 0; i < memory_.size(); ++i) {
      check(cudaMemsetAsync(memory_[i].get(), i == spoilt ? nan_byte : small_byte,
                            types_[i].bytes(), stream_.get()),
            "fill memory");
    }
  }

  bool gives_nan(const Work& work, std::size_t spoilt) const {
    fill(spoilt);
    work(stream_.get());
    return visit_dtype(types_.back().dtype, [&]<class T>(T value) {
      const auto* end = static_cast<const std::byte*>(memory_.back().get()) + types_.back().bytes();
      site_.backend.download(&value, end - sizeof value, sizeof value, stream_.get());
      return std::isnan(static_cast<double>(value));
    });
  }

  /// A fused ReLU may lose a bias's NaN. What the result held must matter only if it accumulates.
  bool treats_nan_rightly(const Work& work) const {
    constexpr std::size_t bias = 2;
    const std::size_t result = memory_.size() - 1;
    return (result <= bias || gives_nan(work, bias)) && gives_nan(work, result) == accumulates_;
  }

  float time(const Work& work) const {
    check(cudaEventRecord(start_.get(), stream_.get()), "time a kernel");
    work(stream_.get());
    check(cudaEventRecord(end_.get(), stream_.get()), "time a kernel");
    check(cudaEventSynchronize(end_.get()), "time a kernel");
    float elapsed = 0;
    check(cudaEventElapsedTime(&elapsed, start_.get(), end_.get()), "time a kernel");
    return elapsed;
  }

  const Site& site_;
  /// The inputs, and then the result.
  std::vector<TensorType> types_;
  std::vector<std::shared_ptr<void>> memory_;
  bool accumulates_;
  std::shared_ptr<void> scratch_;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<CUstream_st> stream_ = create(cudaStreamCreate, cudaStreamDestroy);
  std::shared_ptr<CUevent_st> start_ = create(cudaEventCreate, cudaEventDestroy);
  std::shared_ptr<CUevent_st> end_ = create(cudaEventCreate, cudaEventDestroy);
};

std::optional<Kernel> fastest(const Site& site, const Op& op, const Methods& methods,
                              const std::vector<std::string>& names) {
  TestBed bed(site, op);
  std::optional<Kernel> best;
  float least = unusable;
  for (const std::string& name : names) {
    std::optional<Kernel> kernel = methods.make(name);
    const float time = kernel ? bed.milliseconds(*kernel, least) : unusable;
    if (time < least) std::tie(best, least) = std::pair(std::move(kernel), time);
  }
  return best;
}

std::optional<Kernel> tuned_kernel(const Site& site, const Op& op, const Leeway& leeway,
                                   const Methods& methods) {
  const DiskCache cache = DiskCache::of_user();
  const std::string key = fmt::format("{}, {}: {} {} {}", site.gpu.name, methods.library,
                                      to_string(op), leeway.allow_tf32, leeway.deterministic);
  const std::string known = cache.find(key).value_or("");
  std::optional<Kernel> kernel;
  // A name from a file may come from another machine, so it must pass the test here.
  if (!leeway.preferred.empty() && leeway.preferred != known)
    kernel = fastest(site, op, methods, {leeway.preferred});
  if (!kernel && !known.empty()) kernel = methods.make(known);
  if (kernel) return kernel;
  ++tuned;
  kernel = fastest(site, op, methods, methods.list());
  if (kernel) cache.keep(key, kernel->name);
  return kernel;
}

}  // namespace

Prepared choose(const Site& site, Op op, const Methods& methods) {
  const Leeway leeway = *leeway_of(op);
  if (leeway.tune) {
    if (std::optional<Kernel> kernel = tuned_kernel(site, op, leeway, methods)) return *kernel;
  }
  // Or there was no room to try any.
  for (const std::string& name : methods.list()) {
    if (std::optional<Kernel> kernel = methods.make(name)) return *kernel;
  }
  return Declined{methods.library + " has no kernel for it"};
}

int64_t tunings() { return tuned; }

}  // namespace tarn::cuda
