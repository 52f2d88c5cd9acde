// From a file's messages to a Network. Nothing large is read until the model is known to run.

#include <fmt/ranges.h>

#include <set>
#include <unordered_map>

#include "nn/src/onnx/names.hpp"
#include "nn/src/onnx/operators.hpp"
#include "nn/src/onnx/tensors.hpp"

namespace tarn::nn::onnx {
namespace {

// The numbers of the fields that are read.
namespace model {
constexpr int graph = 7, opsets = 8, functions = 25;
}
namespace graph {
constexpr int nodes = 1, name = 2, initializers = 5, inputs = 11, outputs = 12, sparse = 15;
}
namespace node {
constexpr int inputs = 1, outputs = 2, op = 4, attributes = 5, domain = 7, overload = 8;
}
namespace attribute {
constexpr int name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7,
              integers = 8, type = 20, reference = 21;
}
namespace function {
constexpr int name = 1, inputs = 4, outputs = 5, nodes = 7, opsets = 9, domain = 10, defaults = 11,
              overload = 13;
}
constexpr int tensor_name = 8;

constexpr int deepest_nesting = 32;
constexpr std::size_t most_values = 4 * most_entries;
constexpr std::size_t most_function_bytes = std::size_t{64} << 20;

using Attributes = std::map<std::string_view, Message>;

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string full_name(std::string_view domain, std::string_view name, std::string_view overload) {
  return fmt::format("{}{}{}{}", is_standard(domain) ? "" : std::string(domain) + ".", name,
                     overload.empty() ? "" : ":", overload);
}

int64_t opset_among(const std::vector<Message>& imports, int64_t otherwise) {
  for (const Message& each : imports) {
    if (is_standard(each.text(1))) return each.integer(2).value_or(0);
  }
  return otherwise;
}

/// Where a node is read: the names in sight, and within a function the attributes of its call.
struct Context {
  const Context* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  const Attributes* arguments = nullptr;
  std::vector<Scope> path{};
  std::unordered_map<std::string_view, Id> names{};

  Context inner() const {
    if (depth == deepest_nesting)
      throw InvalidArgument(fmt::format(
          "its graphs and functions nest more than {} deep, or call themselves", deepest_nesting));
    return {this, opset, depth + 1, arguments, path};
  }

  Id find(std::string_view name) const {
    if (name.empty()) return absent;
    if (const auto found = names.find(name); found != names.end()) return found->second;
    if (outer == nullptr) throw InvalidArgument("nothing makes the value " + in_quotes(name));
    return outer->find(name);
  }
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : files_(path) {}

  Network network() && {
    const Message model = files_.model();
    for (const Message& each : model.messages(model::functions))
      functions_[full_name(each.text(function::domain), each.text(function::name),
                           each.text(function::overload))] = each;
    const Message main = model.message(model::graph);
    Context context{.opset = opset_among(model.messages(model::opsets), 0)};
    network_.name = main.text(graph::name);
    network_.slots.resize(1);
    network_.graph = read_graph(main, context);
    if (network_.graph.outputs.empty() || model.messages(model::opsets).empty())
      throw InvalidArgument("it has no outputs or no opset, so it is truncated or no ONNX model");
    if (!missing_.empty())
      throw Unsupported(printable(
          fmt::format("it needs operators that Tarn lacks: {}", fmt::join(missing_, ", "))));

    for (const Message& input : main.messages(graph::inputs)) {
      if (!network_.slots[context.find(input.text(1))].is_initializer) declare(input);
    }
    for (const Message& output : main.messages(graph::outputs)) {
      if (!output.message(2).bytes(1) && output.message(2).size() > 0)
        throw Unsupported("its output " + in_quotes(output.text(1)) + " is no tensor");
    }
    for (const auto& [id, tensor] : tensors_) {
      Slot& slot = network_.slots[id];
      slot.stored = at_place(in_quotes(slot.name), [&] { return files_.tensor(tensor); });
    }
    return std::move(network_);
  }

 private:
  Id add_slot(std::string_view name) {
    if (network_.slots.size() == most_values)
      throw InvalidArgument(fmt::format("it has more than {} values", most_values));
    network_.slots.push_back({std::string(name)});
    return network_.slots.size() - 1;
  }

  Id define(std::string_view name, Context& context) {
    if (name.empty()) throw InvalidArgument("a value has no name");
    const auto [place, is_new] = context.names.emplace(name, add_slot(name));
    if (!is_new) throw InvalidArgument("two values are named " + in_quotes(name));
    return place->second;
  }

  /// From a ValueInfoProto.
  void declare(const Message& input) {
    at_place("the input " + in_quotes(input.text(1)), [&] {
      if (input.message(2).size() > 0 && !input.message(2).bytes(1))
        throw Unsupported("it is no tensor");
      const Message type = input.message(2).message(1);
      DeclaredInput& own =
          network_.inputs.emplace_back(dtype_numbered(type.integer(1).value_or(0)));
      std::vector<std::string>& names = network_.axis_names.emplace_back();
      if (!type.bytes(2)) return;
      Shape& shape = own.shape.emplace();
      for (const Message& axis : type.message(2).messages(1)) {
        shape.push_back(std::max<int64_t>(axis.integer(1).value_or(-1), -1));
        names.emplace_back(axis.text(2));
      }
    });
  }

  Graph read_graph(const Message& message, Context& context) {
    Graph result;
    std::set<std::string_view> stored;
    for (const Message& tensor : message.messages(graph::initializers)) {
      const Id id = define(*stored.insert(tensor.text(tensor_name)).first, context);
      network_.slots[id].is_initializer = context.depth == 0;
      tensors_.emplace_back(id, tensor);
    }
    if (message.bytes(graph::sparse)) throw Unsupported("it has sparse weights");
    // Older files list their weights among the inputs too.
    for (const Message& input : message.messages(graph::inputs)) {
      if (!stored.contains(input.text(1))) result.inputs.push_back(define(input.text(1), context));
    }
    read_nodes(message.messages(graph::nodes), context, result.nodes);
    for (const Message& output : message.messages(graph::outputs)) {
      if (result.outputs.emplace_back(context.find(output.text(1))) == absent)
        throw InvalidArgument("an output has no name");
    }
    if (missing_.empty()) put_in_order(result);
    return result;
  }

  void read_nodes(const std::vector<Message>& messages, Context& context, std::vector<Node>& into) {
    for (const Message& message : messages) {
      for (const std::string_view name : message.texts(node::outputs)) {
        if (!name.empty()) define(name, context);
      }
    }
    for (const Message& message : messages) read_node(message, context, into);
  }

  void read_node(const Message& message, const Context& context, std::vector<Node>& into) {
    if (++node_count_ > most_entries)
      throw InvalidArgument(fmt::format("it has more than {} nodes", most_entries));
    if (message.text(node::op).empty()) throw InvalidArgument("a node has no operator");
    const std::string name =
        full_name(message.text(node::domain), message.text(node::op), message.text(node::overload));
    Node own{find_operator(name), context.opset, context.path, {}, {}, {}, {}};
    for (const Scope& scope : context.path)
      spend(sizeof scope + scope.name.size() + scope.type.size());
    std::ranges::move(path_of(message), std::back_inserter(own.path));
    for (const auto input : message.texts(node::inputs)) own.inputs.push_back(context.find(input));
    for (const auto made : message.texts(node::outputs)) own.outputs.push_back(context.find(made));
    const Attributes attributes = attributes_of(message, context);
    if (const auto found = functions_.find(name); found != functions_.end())
      return write_out(found->second, own, attributes, context, into);

    if (own.op == nullptr)
      missing_.insert(name);
    else if (own.opset < own.op->since)
      missing_.insert(fmt::format("{} of opset {}", name, own.opset));
    else if (!own.inputs.empty() && own.op->role(own.inputs.size() - 1) == 0)
      missing_.insert(fmt::format("{} with {} inputs", name, own.inputs.size()));
    for (const auto& [key, value] : attributes) {
      const bool is_read = read_attribute(key, value, own, context);
      if (own.op != nullptr && (!is_read || own.op->default_of(key) == nullptr))
        missing_.insert(fmt::format("{} with the attribute {}", name, key));
    }
    // A stored constant needs no node.
    if (name == "Constant" && attributes.contains("value") && own.inputs.size() == 1 &&
        own.outputs.size() == 1 && own.outputs[0] != absent && !tensors_.empty() &&
        tensors_.back().first == own.inputs[0])
      tensors_.back().first = own.outputs[0];
    else
      into.push_back(std::move(own));
  }

  Attributes attributes_of(const Message& message, const Context& context) {
    Attributes all;
    for (const Message& each : message.messages(node::attributes)) {
      const std::string_view reference = each.text(attribute::reference);
      if (reference.empty()) {
        all[each.text(attribute::name)] = each;
      } else if (context.arguments != nullptr && context.arguments->contains(reference)) {
        const Message& given = all[each.text(attribute::name)] = context.arguments->at(reference);
        if (given.bytes(attribute::graph)) missing_.insert("a function that takes a graph");
        spend(given.size());
      }
    }
    return all;
  }

  /// False for a kind of attribute that no operator of ours has.
  bool read_attribute(std::string_view key, const Message& message, Node& own,
                      const Context& context) {
    enum Type : std::uint8_t { real = 1, integer, text, tensor, graph, reals, integers };
    Attribute& value = own.attributes[std::string(key)];
    const int64_t type = message.integer(attribute::type).value_or(0);
    const std::vector<float> floats =
        message.reals<float>(type == real ? attribute::real : attribute::reals);
    switch (type) {
      case 0: throw InvalidArgument("the attribute " + in_quotes(key) + " has no type");
      case real: value = floats.empty() ? 0.0 : floats.back(); return true;
      case integer: value = message.integer(attribute::integer).value_or(0); return true;
      case text: value = std::string(message.text(attribute::text)); return true;
      case reals: value = std::vector<double>(floats.begin(), floats.end()); return true;
      case integers: value = message.integers(attribute::integers); return true;
      case tensor:
        tensors_.emplace_back(own.inputs.emplace_back(add_slot(own.path.back().name)),
                              message.message(attribute::tensor));
        return true;
      case graph: {
        Context inner = context.inner();
        own.graphs.push_back(read_graph(message.message(attribute::graph), inner));
        value = std::ssize(own.graphs) - 1;
        return true;
      }
      default: return false;
    }
  }

  /// A function that calls others several times can grow far beyond its file.
  void spend(std::size_t bytes) {
    function_bytes_ += bytes;
    if (function_bytes_ > most_function_bytes)
      throw InvalidArgument(fmt::format("its functions come to more than {} MiB when written out",
                                        most_function_bytes >> 20));
  }

  void write_out(const Message& body, const Node& call, Attributes arguments, const Context& caller,
                 std::vector<Node>& into) {
    spend(body.size());
    for (const Message& each : body.messages(function::defaults))
      arguments.emplace(each.text(attribute::name), each);
    Context context = caller.inner();
    context.outer = nullptr;
    context.opset = opset_among(body.messages(function::opsets), caller.opset);
    context.arguments = &arguments;
    context.path.push_back({call.path.back().name, std::string(body.text(function::name))});

    const auto inputs = body.texts(function::inputs);
    const auto outputs = body.texts(function::outputs);
    if (call.inputs.size() > inputs.size() || call.outputs.size() > outputs.size())
      throw InvalidArgument("a call has more inputs or outputs than the function " +
                            in_quotes(body.text(function::name)));
    for (std::size_t i = 0; i < inputs.size(); ++i)
      context.names[inputs[i]] = i < call.inputs.size() ? call.inputs[i] : absent;
    read_nodes(body.messages(function::nodes), context, into);
    for (std::size_t i = 0; i < call.outputs.size(); ++i)
      into.push_back({find_operator("Identity"),
                      context.opset,
                      call.path,
                      {context.find(outputs[i])},
                      {call.outputs[i]},
                      {},
                      {}});
  }

  Files files_;
  Network network_;
  std::map<std::string, Message> functions_;
  std::vector<std::pair<Id, Message>> tensors_;
  std::set<std::string> missing_;
  std::size_t node_count_ = 0;
  std::size_t function_bytes_ = 0;
};

}  // namespace

Network read_network(const std::filesystem::path& path) { return Reader(path).network(); }

}  // namespace tarn::nn::onnx
