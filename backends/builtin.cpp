#include "backends/builtin.hpp"

#include "core/src/builtin_backends.hpp"
#include "tarn/error.hpp"

namespace tarn {
namespace {

template <auto Open>
std::shared_ptr<Backend> on_host(int index) {
  if (index != 0) throw Unsupported("a host backend has only device 0");
  return Open();
}

std::shared_ptr<Backend> left_out(int /*index*/) { throw Unsupported("Tarn was built without it"); }

#if defined(TARN_WITH_SIMD) && defined(TARN_WITH_REFERENCE)
std::shared_ptr<Backend> open_simd() { return simd::open(reference::open()); }
#elif defined(TARN_WITH_SIMD)
std::shared_ptr<Backend> open_simd() { return simd::open(nullptr); }
#endif

}  // namespace

Registry builtin_backends() {
  Registry registry;
  for (const char* name : {"simd", "onednn", "reference", "cuda"})
    registry.factories[name] = left_out;
  const auto add_to_cpu = [&](const char* name, BackendFactory factory) {
    registry.factories[name] = std::move(factory);
    registry.cpu_line.emplace_back(name);
  };
#ifdef TARN_WITH_SIMD
  add_to_cpu("simd", on_host<open_simd>);
#endif
#if defined(TARN_WITH_ONEDNN) && defined(TARN_WITH_SIMD)
  add_to_cpu("onednn", on_host<[] { return onednn::open(open_simd()); }>);
#elif defined(TARN_WITH_ONEDNN)
  add_to_cpu("onednn", on_host<[] { return onednn::open(nullptr); }>);
#endif
#ifdef TARN_WITH_REFERENCE
  add_to_cpu("reference", on_host<reference::open>);
#endif
#ifdef TARN_WITH_CUDA
  registry.factories["cuda"] = cuda::open;
#endif
  return registry;
}

}  // namespace tarn
