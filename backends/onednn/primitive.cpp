#include "backends/onednn/primitive.hpp"

#include <omp.h>

#include <algorithm>
#include <map>

#include "core/src/threads.hpp"
#include "tarn/error.hpp"

namespace tarn::onednn {
namespace {

/// For a scope, has OpenMP ask for only as many threads as it is sure to grant.
class FixedTeam {
 public:
  FixedTeam() {
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
  }
  ~FixedTeam() {
    omp_set_num_threads(old_threads_);
    omp_set_dynamic(old_dynamic_);
  }
  FixedTeam(const FixedTeam&) = delete;
  FixedTeam& operator=(const FixedTeam&) = delete;

  const int threads = granted_threads();

 private:
  int old_threads_ = omp_get_max_threads();
  int old_dynamic_ = omp_get_dynamic();
};

auto type_of(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

/// A primitive for one number of threads.
struct Version {
  explicit Version(const Primitive::Describer& describer) {
    // oneDNN locks its cache of primitives.
    const DelaysFork delay;
    description = describer();
    primitive = dnnl::primitive(description.get());
  }

  Layout layout(int role) const { return description.query_md(dnnl::query::exec_arg_md, role); }

  dnnl::primitive_desc_base description;
  dnnl::primitive primitive;
};

}  // namespace

struct Primitive::Versions {
  const Version& for_team(int threads) {
    if (threads == planned_threads) return planned;
    const std::scoped_lock lock(mutex);
    return others.try_emplace(threads, describer).first->second;
  }

  Describer describer;
  int planned_threads;
  Version planned{describer};
  ForkSafe<> mutex{};
  std::map<int, Version> others{};
};

Primitive::Primitive(Describer describer) {
  const FixedTeam team;
  versions_ = std::make_shared<Versions>(std::move(describer), team.threads);
}

Primitive Primitive::reorder(const Layout& from, const Layout& to) {
  return Primitive(
      [=] { return dnnl::reorder::primitive_desc(engine(), from, engine(), to, shareable()); });
}

std::string Primitive::name() const { return versions_->planned.description.impl_info_str(); }

Layout Primitive::layout(int role) const { return versions_->planned.layout(role); }

void Primitive::operator()(std::initializer_list<Argument> arguments, void* scratch) const {
  const FixedTeam team;
  const Version& version = versions_->for_team(team.threads);
  const bool as_planned = &version == &versions_->planned;
  std::unordered_map<int, dnnl::memory> memories;
  const auto bind = [&](int role, const void* data) {
    const Layout wanted = version.layout(role);
    if (wanted.get_size() == 0) return;
    if (as_planned || wanted == layout(role)) {
      memories.try_emplace(role, wanted, engine(), const_cast<void*>(data));
      return;
    }
    // Only the weights' layout and the scratch are left for oneDNN to choose.
    void* own = memories.try_emplace(role, wanted, engine()).first->second.get_data_handle();
    if (role == DNNL_ARG_WEIGHTS)
      packer(reorder(layout(role), wanted))({{data}, {own}});
    else if (role != DNNL_ARG_SCRATCHPAD)
      throw Error("oneDNN changed a layout with the number of threads");
  };
  for (const Argument& argument : arguments) bind(argument.role, argument.data);
  bind(DNNL_ARG_SCRATCHPAD, scratch);
  const auto execute = [&] {
    dnnl::stream stream(engine());
    version.primitive.execute(stream, memories);
    stream.wait();
  };
  if (omp_in_parallel() == 0) return execute();
  // Some kernels have barriers even on one thread, at which they would wait for the caller's team.
  std::exception_ptr failure;
#pragma omp parallel num_threads(1)
  try {
    execute();
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

std::function<void(const Buffers&)> packer(const Primitive& reorder) {
  return [reorder](const Buffers& buffers) {
    std::vector<std::byte> scratch(reorder.scratch_bytes());
    reorder({{DNNL_ARG_FROM, buffers.in[0]}, {DNNL_ARG_TO, buffers.out[0]}}, scratch.data());
  };
}

Attributes shareable() {
  Attributes attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

Layout layout_of(const Dims& dims, DType dtype, Tag tag) { return {dims, type_of(dtype), tag}; }

Layout layout_of(const Dims& dims, DType dtype, const Dims& strides) {
  return {dims, type_of(dtype), strides};
}

Tag tag_of(MemoryFormat format, std::size_t spatial_rank) {
  constexpr std::array first{Tag::ncw, Tag::nchw, Tag::ncdhw};
  constexpr std::array last{Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return (format == MemoryFormat::channels_last ? last : first).at(spatial_rank - 1);
}

Tag blocked_tag(std::size_t spatial_rank) {
  if (vector_lanes() == 8) return spatial_rank == 2 ? Tag::nChw8c : Tag::nCdhw8c;
  return spatial_rank == 2 ? Tag::nChw16c : Tag::nCdhw16c;
}

int64_t vector_lanes() {
  constexpr auto avx512 = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & avx512) == avx512 ? 16 : 8;
}

bool fits_32_bits(const Axis& axis) {
  return axis.span() + axis.stride * axis.output < most_call_bytes / size_of(DType::f32);
}

Windows::Windows(std::span<const Axis> axes) {
  for (const Axis& axis : axes) {
    strides.push_back(axis.stride);
    kernel.push_back(axis.kernel);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.before);
    after.push_back(std::max<int64_t>(
        0, (axis.output - 1) * axis.stride + axis.span() - axis.before - axis.input));
  }
}

}  // namespace tarn::onednn
