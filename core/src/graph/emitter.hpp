#pragma once

// Builds code a launch at a time. A value stays in the layout that its maker chose, until a reader
// needs another.

#include "core/src/graph/build.hpp"
#include "tarn/plan.hpp"

namespace tarn {

/// A value in memory. Its views share `buffer`, so the count of that says if it may be overwritten.
struct Stored {
  std::shared_ptr<const BufferId> buffer;
  DType dtype;
  Strided layout;

  Address address() const { return {*buffer, layout.offset * size_of(dtype)}; }
};

/// A value of the graph, for as long as it has readers.
struct Held {
  TensorType type;
  /// As it was made, and then as it was copied. A constant has none until it is read.
  std::vector<Stored> forms{};
  std::optional<Constant> constant{};
  /// For saved winners, the format of the pooling that made them.
  std::optional<MemoryFormat> made_in{};
};

using HeldRef = std::shared_ptr<Held>;

class Emitter {
 public:
  Emitter(const Device& on, const BuildOptions& given)
      : device(on.on_stream(nullptr)), options(given) {}

  Stored add_input(const TensorType& type, const Shape& strides);
  Stored allocate(const TensorType& type) { return allocate(type.dtype, Strided::dense(type)); }
  /// `layout` is dense in some order of the axes.
  Stored allocate(DType dtype, Strided layout);

  // These give the value in memory, and emit a copy if they have to.
  Stored as_it_is(Held& value);
  Stored dense(Held& value, MemoryFormat format);
  /// Dense, in a buffer that nothing else will read.
  Stored writable(const HeldRef& value, MemoryFormat format);
  /// As the plan takes its second input.
  Stored packed(Held& weight, const Plan& plan);

  void copy(const Stored& from, const Stored& to);
  void launch(const Plan& plan, const std::vector<Stored>& inputs,
              const std::vector<Stored>& outputs);
  void launch(std::string name, std::function<void(const Buffers&)> run,
              const std::vector<Stored>& inputs, const std::vector<Stored>& outputs);

  /// Makes the value the code's next output, in its type's format.
  void add_output(Held& value);
  Code finish() &&;

  const Device device;
  const BuildOptions options;
  Code code;

 private:
  Stored add_buffer(Buffer buffer, DType dtype, Strided layout);
  /// `make` is called only if the build has values.
  Stored add_constant(const TensorType& type, const std::function<Tensor()>& make);

  std::vector<std::function<void()>> warm_ups_;
  int64_t input_count_ = 0;
};

}  // namespace tarn
