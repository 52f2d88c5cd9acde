#pragma once

// Builds code a launch at a time. A value stays in the layout that its maker chose, until a reader
// needs another.

#include "core/src/graph/build.hpp"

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

/// An operator that can write its outputs with any strides, given those.
using OpForOutputs = std::function<Op(const std::vector<Strided>& outputs)>;

class Emitter {
 public:
  Emitter(const Device& on, const BuildOptions& given)
      : device(on.on_stream(nullptr)), options(given) {
    code.replays = given.replays && !on.backend().is_host();
  }

  Stored add_input(const TensorType& type, const Shape& strides);
  Stored allocate(const TensorType& type) { return allocate(type.dtype, Strided::dense(type)); }
  /// `layout` is dense in some order of the axes.
  Stored allocate(DType dtype, Strided layout);

  // These give the value in memory, and emit a copy if they have to.
  Stored as_it_is(Held& value);
  Stored dense(Held& value, MemoryFormat format);
  /// Dense, in a buffer that nothing else will read.
  Stored writable(const HeldRef& value, MemoryFormat format);
  /// Dense and side by side in one buffer, which comes last. Nothing else will read any of them.
  /// Without values they are zeros.
  std::vector<Stored> side_by_side(const std::vector<HeldRef>& values,
                                   const std::vector<TensorType>& types);
  /// As the plan takes its second input.
  Stored packed(Held& weight, const Plan& plan);

  /// With the leeway that the options give.
  std::variant<Plan, Declined> try_plan(Op op) const;

  void copy(const Stored& from, const Stored& to);
  /// Likewise, but if it can, it has the value's maker write there in the first place.
  void move(const HeldRef& value, const Stored& to);
  /// `op_for` lets `move` do that.
  void launch(const Plan& plan, const std::vector<Stored>& inputs,
              const std::vector<Stored>& outputs, OpForOutputs op_for = {});
  void launch(std::string name, std::function<void(const Buffers&)> run,
              const std::vector<Stored>& inputs, const std::vector<Stored>& outputs);

  /// Makes the value the code's next output, in its type's format.
  void add_output(Held& value);
  /// `updated` is as in Graph.
  Code finish(const std::vector<std::size_t>& updated) &&;

  const Device device;
  const BuildOptions options;
  Code code;
  /// As in Surroundings.
  std::optional<MemoryFormat> usual_format;

 private:
  /// A launch that could write elsewhere.
  struct Maker {
    std::size_t launch;
    OpForOutputs op_for;
    std::vector<Strided> outputs;
  };

  /// Whether it is dense in that type, and all of a buffer that may be put anywhere.
  bool fills_own_buffer(const Stored& stored, const TensorType& type) const;
  /// Like `writable`, and it fills its buffer.
  Stored taken(const HeldRef& value, const TensorType& type);
  void set_plan(std::size_t launch, const Plan& plan);
  bool redirect(const Stored& from, const Stored& to);
  void update_in_place(BufferId input, BufferId result, const TensorType& type);
  Stored add_buffer(Buffer buffer, DType dtype, Strided layout);
  /// `make` is called only if the build has values.
  Stored add_constant(const TensorType& type, const std::function<Tensor()>& make);

  /// By the buffers that they wrote, until something reads one.
  std::map<BufferId, std::shared_ptr<Maker>> makers_;
  int64_t input_count_ = 0;
};

}  // namespace tarn
