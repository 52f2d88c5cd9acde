// Turns a graph into instructions. A value's layout is its lanes, as in Conv: how many channels lie
// innermost. It stays in whatever lanes its maker chose until a reader needs others.

#include <fmt/format.h>

#include <algorithm>

#include "nn/src/graph/code.hpp"
#include "nn/src/graph/fuse.hpp"
#include "nn/src/graph/lanes.hpp"
#include "nn/src/modules/run_pool.hpp"
#include "tarn/nn/functions.hpp"
#include "tarn/plan.hpp"

namespace tarn::nn {
namespace {

struct Stored {
  BufferId buffer;
  int64_t lanes;
};

class Lowering {
 public:
  Lowering(Graph graph, NodeId output, const Device& device, const CompileOptions& options,
           bool with_weights)
      : graph_(std::move(graph)),
        readers_(count_readers(graph_, output)),
        stored_(graph_.nodes.size()),
        device_(device),
        options_(options),
        with_weights_(with_weights) {
    const TensorType input = graph_.nodes[0].value.type();
    stored_[0] = {{add_buffer({.home = Buffer::Home::input}), lanes_of(input)}};
    for (id_ = 1; id_ <= output; ++id_) {
      if (readers_[id_] == 0 || std::holds_alternative<Node::Constant>(node().action)) continue;
      stored_[id_] = {at_place(graph_.calls[node().call].place, [&] { return lower_node(); })};
      for (const NodeId read : node().inputs) --readers_[read];
    }
    id_ = output;
    code_.output = node().value.type();
    code_.buffers[writable(output, lanes_of(code_.output))].home = Buffer::Home::output;
  }

  Code take() { return std::move(code_); }

 private:
  const Node& node() const { return graph_.nodes[id_]; }
  TensorType type_of(NodeId id) const { return graph_.nodes[id].value.type(); }
  int64_t lanes_now(NodeId id) const { return stored_[id].empty() ? 1 : stored_[id][0].lanes; }

  Stored lower_node() {
    if (const auto* op = std::get_if<Op>(&node().action)) {
      return std::visit(Overloaded{[&](const Conv& conv) { return convolve(conv); },
                                   [&](const Pool& pool) { return pool_in_lanes(pool); },
                                   [&](const Elementwise& each) { return flat(each); },
                                   [&](InnerProduct linear) {
                                     linear.allow_tf32 = options_.allow_tf32;
                                     const Plan plan = device_.plan(linear);
                                     return Stored{emit(plan, weighted_inputs(plan, 1), result()),
                                                   1};
                                   },
                                   [&](const auto& other) { return plain(other); }},
                        *op);
    }
    if (const auto* join = std::get_if<Node::Join>(&node().action)) return joined(join->axis);
    if (const auto* opaque = std::get_if<Node::Opaque>(&node().action)) {
      return call_module(opaque->copy);
    }
    const BufferId reshaped = in_lanes(node().inputs[0], 1);
    shared_.push_back(reshaped);
    return {reshaped, 1};
  }

  Stored convolve(Conv op) {
    const bool channels_last = lanes_now(node().inputs[0]) > 1;
    op.x_layout = op.y_layout = channels_last ? ChannelLayout::last() : ChannelLayout::first();
    op.free_layouts = true;
    op.allow_tf32 = options_.allow_tf32;
    const Plan plan = device_.plan(op);
    const auto& chosen = std::get<Conv>(plan.op());
    const std::vector<BufferId> inputs =
        weighted_inputs(plan, chosen.x_layout.innermost(op.in_channels));
    const int64_t y_lanes = chosen.y_layout.innermost(op.out_channels);
    return {emit(plan, inputs, op.accumulate ? writable(node().inputs[3], y_lanes) : result()),
            y_lanes};
  }

  /// Blocks of channels are channels-last images to pooling.
  Stored pool_in_lanes(Pool op) {
    const int64_t lanes =
        op.x.shape.rank() >= op.pooling.rank + 2 ? lanes_now(node().inputs[0]) : 1;
    op.x.format = lanes > 1 ? MemoryFormat::channels_last : MemoryFormat::channels_first;
    if (lanes > 1) {
      op.x.shape[0] *= op.x.shape[1] / lanes;
      op.x.shape[1] = lanes;
    }
    const auto answer = device_.try_plan(op);
    if (const auto* plan = std::get_if<Plan>(&answer))
      return {emit(*plan, {in_lanes(node().inputs[0], lanes)}, result()), lanes};
    // Pre-padding cannot help a symmetric operator, so this throws the device's refusal.
    if (!is_asymmetric(op)) device_.plan(op);
    return call_back("pre-padding",
                     [pooling = op.pooling](const Tensor& x) { return pool(x, pooling); });
  }

  Stored flat(Elementwise op) {
    const int64_t lanes = lanes_now(node().inputs[0]);
    op.x = {{op.x.shape.elements()}, op.x.dtype};
    std::vector<BufferId> inputs;
    for (const NodeId input : node().inputs) inputs.push_back(in_lanes(input, lanes));
    return {emit(device_.plan(op), inputs, result()), lanes};
  }

  /// In the layouts that the operator was traced with.
  Stored plain(const Op& op) {
    const Plan plan = device_.plan(op);
    std::vector<BufferId> inputs;
    for (const TensorType& type : plan.inputs()) {
      const NodeId input = node().inputs[inputs.size()];
      inputs.push_back(type.dtype == node().value.dtype() ? in_lanes(input, lanes_of(type))
                                                          : widened(input, type));
    }
    return {emit(plan, inputs, result()), lanes_of(plan.outputs()[0])};
  }

  /// Statistics, in a type of their own.
  BufferId widened(NodeId id, const TensorType& type) {
    if (std::holds_alternative<Node::Constant>(graph_.nodes[id].action)) {
      return add_buffer({.home = Buffer::Home::constant,
                         .constant = with_weights_ ? on_device(id, type.dtype) : Tensor()});
    }
    return emit(device_.plan(Copy{type.shape, {1}, {1}, node().value.dtype(), type.dtype}),
                {in_lanes(id, 1)}, add_buffer({.bytes = type.bytes()}));
  }

  Stored joined(int axis) {
    const TensorType whole = type_of(id_);
    const int64_t first = lanes_now(node().inputs[0]);
    const bool in_blocks = first > 1 && std::ranges::all_of(node().inputs, [&](NodeId part) {
                             return type_of(part).shape[1] % first == 0;
                           });
    const int64_t lanes = in_blocks ? first : first > 1 ? whole.shape[1] : 1;
    const BufferId target = result();
    int64_t start = 0;
    for (const NodeId part : node().inputs) {
      const TensorType type{type_of(part).shape, whole.dtype};
      const Placement place = placement(type, whole, axis, start, lanes);
      emit(device_.plan(place.copy), {in_lanes(part, place.lanes)}, target, place.byte_offset);
      start += type.shape[axis];
    }
    return {target, lanes};
  }

  /// The executable owns a copy, on its device and in its type.
  Stored call_module(std::optional<AnyModule> copy) {
    if (!copy)
      throw Unsupported(
          "a module with its own output_shape() is compiled as a child; put it in a Sequential");
    if (is_floating(node().value.dtype())) (*copy)->to(node().value.dtype());
    (*copy)->to(device_);
    (*copy)->each_parameter([](const std::string&, Parameter& own) {
      if (!own.value.is_placeholder()) own.value = own.value.clone();
    });
    return call_back("module", [own = *copy](const Tensor& x) { return own->forward(x); });
  }

  Stored call_back(std::string name, std::function<Tensor(const Tensor&)> work) {
    const TensorType x{type_of(node().inputs[0]).shape, type_of(node().inputs[0]).dtype};
    const TensorType y{type_of(id_).shape, type_of(id_).dtype};
    auto run = [x, y, device = device_, place = graph_.calls[node().call].place,
                work = std::move(work)](const Buffers& buffers) {
      const Device here = device.on_stream(buffers.stream);
      const Tensor result = work(Tensor::borrow(const_cast<void*>(buffers.in[0]), x, here));
      if (result.shape() != y.shape || result.dtype() != y.dtype) {
        throw InvalidArgument(
            fmt::format("{} returned {}, but must return {} when compiled: its output_shape(), in "
                        "the input's type",
                        place, to_string(result.type()), to_string(y)));
      }
      Tensor::borrow(buffers.out[0], y, here).copy_from(result);
    };
    const BufferId input = in_lanes(node().inputs[0], 1);
    code_.only_kernels = false;
    code_.instructions.push_back(
        {Step{node().call, std::move(name)}, std::move(run), {input}, result()});
    return {code_.instructions.back().output, 1};
  }

  /// x, the packed weight and the bias.
  std::vector<BufferId> weighted_inputs(const Plan& plan, int64_t x_lanes) {
    const NodeId weight = node().inputs[1];
    if (!std::holds_alternative<Node::Constant>(graph_.nodes[weight].action)) {
      throw Unsupported(
          "a weight that depends on the input cannot be packed; override output_shape() in that "
          "module");
    }
    const BufferId packed =
        add_buffer({.home = Buffer::Home::constant,
                    .constant = with_weights_ ? plan.pack(on_device(weight, node().value.dtype()))
                                              : Tensor()});
    return {in_lanes(node().inputs[0], x_lanes), packed, in_lanes(node().inputs[2], 1)};
  }

  Tensor on_device(NodeId constant, DType dtype) const {
    const Tensor values = std::get<Node::Constant>(graph_.nodes[constant].action).load();
    const Tensor converted = values.to(dtype).to(device_).to(MemoryFormat::channels_first);
    // Later changes to the model's memory must not reach the executable.
    return converted.raw_data() == values.raw_data() ? converted.clone() : converted;
  }

  /// The value of `id` in those lanes, converted at most once.
  BufferId in_lanes(NodeId id, int64_t lanes) {
    if (stored_[id].empty()) {
      stored_[id] = {
          {add_buffer({.home = Buffer::Home::constant,
                       .constant = with_weights_ ? on_device(id, node().value.dtype()) : Tensor()}),
           1}};
    }
    for (const Stored& stored : stored_[id]) {
      if (same_layout(type_of(id).shape, stored.lanes, lanes)) return stored.buffer;
    }
    const int64_t now = lanes_now(id);
    const Stored source =
        now % lanes == 0 || lanes % now == 0 ? stored_[id][0] : Stored{in_lanes(id, 1), 1};
    return stored_[id].emplace_back(Stored{copied(id, source, lanes), lanes}).buffer;
  }

  /// Likewise, in a buffer that nothing else will read.
  BufferId writable(NodeId id, int64_t lanes) {
    const BufferId buffer = in_lanes(id, lanes);
    const bool is_free = readers_[id] == 1 && code_.buffers[buffer].home == Buffer::Home::arena &&
                         (id == id_ || std::ranges::count(shared_, buffer) == 0);
    return is_free ? buffer : copied(id, {buffer, lanes}, lanes);
  }

  BufferId copied(NodeId id, Stored source, int64_t lanes) {
    const TensorType type{type_of(id).shape, node().value.dtype()};
    return emit(device_.plan(relayout(type, source.lanes, lanes)), {source.buffer},
                add_buffer({.bytes = type.bytes()}));
  }

  BufferId result() { return add_buffer({.bytes = type_of(id_).bytes()}); }

  BufferId add_buffer(Buffer buffer) {
    code_.buffers.push_back(std::move(buffer));
    return code_.buffers.size() - 1;
  }

  BufferId emit(const Plan& plan, std::vector<BufferId> inputs, BufferId output,
                int64_t output_offset = 0) {
    code_.instructions.push_back({Step{node().call, plan.kernel()},
                                  [plan](const Buffers& buffers) { plan.launch(buffers); },
                                  std::move(inputs), output, output_offset});
    if (plan.scratch_bytes() > 0)
      code_.instructions.back().scratch = add_buffer({.bytes = plan.scratch_bytes()});
    return output;
  }

  Graph graph_;
  /// The reads that are still to come.
  std::vector<int> readers_;
  /// Each node's value, in the lanes it was made in and then in those it was converted to.
  std::vector<std::vector<Stored>> stored_;
  /// Buffers that a reshape has given to a second node.
  std::vector<BufferId> shared_;
  Device device_;
  CompileOptions options_;
  bool with_weights_;
  NodeId id_ = 0;
  Code code_;
};

}  // namespace

Code lower(Graph graph, NodeId output, const Device& device, const CompileOptions& options,
           bool with_weights) {
  return Lowering(std::move(graph), output, device, options, with_weights).take();
}

}  // namespace tarn::nn
