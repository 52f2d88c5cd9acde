#include "backends/onednn/primitive.hpp"

#include <omp.h>

#include <algorithm>

namespace tarn::onednn {

GrantedThreads::GrantedThreads() : threads_(omp_get_max_threads()), dynamic_(omp_get_dynamic()) {
  omp_set_dynamic(0);
  omp_set_num_threads(
      std::min(threads_, omp_get_max_active_levels() == 0 ? 1 : omp_get_thread_limit()));
}

GrantedThreads::~GrantedThreads() {
  omp_set_num_threads(threads_);
  omp_set_dynamic(dynamic_);
}

Primitive::Primitive(const dnnl::primitive_desc_base& description)
    : description_(description), primitive_(description.get()) {}

Primitive Primitive::reorder(const Layout& from, const Layout& to) {
  return Primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, shareable()));
}

void Primitive::operator()(std::initializer_list<Argument> arguments, void* scratch) const {
  std::unordered_map<int, dnnl::memory> memories;
  const auto bind = [&](int role, const void* data) {
    if (bytes(role) > 0)
      memories.try_emplace(role, layout(role), engine(), const_cast<void*>(data));
  };
  for (const Argument& argument : arguments) bind(argument.role, argument.data);
  bind(DNNL_ARG_SCRATCHPAD, scratch);
  const GrantedThreads granted;
  dnnl::stream stream(engine());
  primitive_.execute(stream, memories);
  stream.wait();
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

Layout f32_layout(const Dims& dims, Tag tag) { return {dims, dnnl::memory::data_type::f32, tag}; }

Layout in_lanes(const Dims& dims, int64_t lanes) {
  const bool flat = dims.size() == 4;
  if (lanes == dims[1] && lanes != vector_lanes())
    return f32_layout(dims, flat ? Tag::nhwc : Tag::ndhwc);
  if (lanes == 1) return f32_layout(dims, flat ? Tag::nchw : Tag::ncdhw);
  if (lanes == 8) return f32_layout(dims, flat ? Tag::nChw8c : Tag::nCdhw8c);
  return f32_layout(dims, flat ? Tag::nChw16c : Tag::nCdhw16c);
}

int64_t vector_lanes() {
  constexpr auto avx512 = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & avx512) == avx512 ? 16 : 8;
}

bool has_empty_window(const Axis& axis) {
  for (int64_t i = 0; i < axis.output; ++i) {
    if (axis.window(i).count == 0) return true;
  }
  return false;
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
