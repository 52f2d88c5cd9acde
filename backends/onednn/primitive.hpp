#pragma once

#include <span>
#include <string>

#include "backends/onednn/versions.hpp"
#include "core/src/ops/axes.hpp"
#include "tarn/backend.hpp"

namespace tarn::onednn {

using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

/// oneDNN 2.6 computes some offsets in 32 bits, so no call gets a tensor this large.
inline constexpr int64_t most_call_bytes = int64_t{1} << 31;

/// A primitive that runs on raw pointers, from any thread and on any team of threads.
///
/// oneDNN divides its work when a primitive is described, and leaves the share of a missing thread
/// undone, or waits for it. So a call with another number of threads describes it again.
class Primitive {
 public:
  using Describer = std::function<dnnl::primitive_desc_base()>;

  struct Argument {
    int role;
    const void* data;
  };

  Primitive() = default;
  explicit Primitive(Describer describer);
  static Primitive reorder(const Layout& from, const Layout& to);

  /// oneDNN's name for the implementation.
  std::string name() const;
  bool is_reference() const { return name().starts_with("ref"); }
  Layout layout(int role) const;
  int64_t bytes(int role) const { return static_cast<int64_t>(layout(role).get_size()); }
  int64_t scratch_bytes() const { return bytes(DNNL_ARG_SCRATCHPAD); }

  void operator()(std::initializer_list<Argument> arguments, void* scratch) const;

 private:
  struct Versions;
  std::shared_ptr<Versions> versions_;
};

/// `Kernel::pack` from a reorder.
std::function<void(const Buffers&)> packer(const Primitive& reorder);

/// With the scratchpad in the caller's hands, which sharing a primitive between threads needs.
Attributes shareable();

/// Of f32 or bf16.
Layout layout_of(const Dims& dims, DType dtype, Tag tag);
Layout layout_of(const Dims& dims, DType dtype, const Dims& strides);

/// `[N, C]` and 1 to 3 spatial axes. A tag names a layout even where two put the values in one
/// order.
Tag tag_of(MemoryFormat format, std::size_t spatial_rank);
/// Likewise with 2 or 3, in blocks of channels that fill a vector.
Tag blocked_tag(std::size_t spatial_rank);

/// The channels in one vector register.
int64_t vector_lanes();

/// Whether oneDNN can hold every position that the windows reach.
bool fits_32_bits(const Axis& axis);

/// Sliding windows in oneDNN's terms.
struct Windows {
  explicit Windows(std::span<const Axis> axes);

  Dims strides, kernel, gaps, before, after;
};

}  // namespace tarn::onednn
