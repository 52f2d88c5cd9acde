#include <omp.h>

#include <cstring>

#include "bench/rig.hpp"

#ifdef TARN_WITH_ONEDNN
#include "backends/onednn/primitive.hpp"
#endif

namespace tarn::bench {
namespace {

#ifdef TARN_WITH_ONEDNN
/// One oneDNN primitive on the tensors as they lie, with none of our backend's care.
Call bare_onednn(const Problem& problem) {
  using namespace onednn;
  const Pool& op = problem.op;
  const Pooling& pooling = op.pooling;
  if (op.x.dtype != DType::f32 || std::ranges::any_of(pooling.axes, &Axis::adaptive)) return {};
  const auto layout = [](const TensorType& type) {
    return Layout(type.shape, dnnl::memory::data_type::f32, type.strides());
  };
  const Layout x = layout(op.x);
  const Layout y = layout(op.y());
  const Windows w(pooling.pooled_axes());
  const auto algorithm = pooling.kind == PoolKind::max ? dnnl::algorithm::pooling_max
                         : pooling.count_include_pad ? dnnl::algorithm::pooling_avg_include_padding
                                                     : dnnl::algorithm::pooling_avg_exclude_padding;
  const auto purpose =
      problem.train ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
  try {
    const auto described = [=] {
      return describe<PoolingForward>(shareable(), purpose, algorithm, x, y, w.strides, w.kernel,
                                      w.gaps, w.before, w.after);
    };
    const Primitive forward(described);
    const Primitive backward = !problem.train ? forward : Primitive([=] {
      return describe_backward<PoolingBackward>(shareable(), described(), algorithm, x, y,
                                                w.strides, w.kernel, w.gaps, w.before, w.after);
    });
    const std::shared_ptr<void> workspace = Device().allocate(forward.bytes(DNNL_ARG_WORKSPACE));
    const std::shared_ptr<void> scratch =
        Device().allocate(std::max(forward.scratch_bytes(), backward.scratch_bytes()));
    return [=, &problem](int set) {
      const Primitive::Argument winners{DNNL_ARG_WORKSPACE, workspace.get()};
      forward({{DNNL_ARG_SRC, problem.x[set].raw_data()},
               {DNNL_ARG_DST, problem.y[set].raw_data()},
               winners},
              scratch.get());
      if (!problem.train) return;
      backward({{DNNL_ARG_DIFF_DST, problem.dy[set].raw_data()},
                {DNNL_ARG_DIFF_SRC, problem.dx[set].raw_data()},
                winners},
               scratch.get());
    };
  } catch (const dnnl::error&) {
    return {};
  }
}
#else
Call bare_onednn(const Problem& /*problem*/) { return {}; }
#endif

class HostRig final : public Rig {
 public:
  double time(const Call& call) override { return wall_time(call, Device(), 1); }

  void copy(void* to, const void* from, int64_t bytes) override {
#pragma omp parallel
    {
      const int64_t begin = bytes * omp_get_thread_num() / omp_get_num_threads();
      const int64_t end = bytes * (omp_get_thread_num() + 1) / omp_get_num_threads();
      std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin,
                  end - begin);
    }
  }

  std::string peer_name() const override { return "onednn"; }
  Call peer(const Problem& problem) override { return bare_onednn(problem); }
};

}  // namespace

std::unique_ptr<Rig> host_rig() { return std::make_unique<HostRig>(); }

}  // namespace tarn::bench
