#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "core/src/text.hpp"
#include "tarn/nn/containers.hpp"

namespace tarn::nn {

Graph::Graph(std::vector<std::string> inputs) : inputs_(std::move(inputs)) {
  const std::set<std::string> distinct(inputs_.begin(), inputs_.end());
  if (inputs_.empty() || distinct.size() < inputs_.size() || distinct.contains(""))
    throw InvalidArgument("a graph needs inputs, each with a name of its own");
}

void Graph::add(std::string name, AnyModule child, Sources sources) {
  add(name, std::move(child));
  sources_[std::move(name)] = std::move(sources);
}

const Graph::Sources* Graph::sources_of(const Module& child) const {
  const auto found = sources_.find(child.name());
  return found != sources_.end() ? &found->second : nullptr;
}

std::vector<std::vector<Graph::Source>> Graph::wiring() const {
  const std::size_t count = children().size();
  std::map<std::string, Source> named{{"", {}}};
  for (std::size_t i = 0; i < inputs_.size(); ++i) named[inputs_[i]] = {count, i};
  for (std::size_t i = 0; i < count; ++i) {
    if (!named.emplace(children()[i]->name(), Source{i}).second)
      throw InvalidArgument("an input and a layer are both named " +
                            in_quotes(children()[i]->name()));
  }
  const auto resolve = [&](const std::string& name, const std::string& reader) {
    if (named.contains(name)) return named[name];
    const std::size_t colon = name.rfind(':');
    const auto layer = named.find(name.substr(0, colon));
    std::size_t output = 0;
    const auto parsed =
        std::from_chars(name.data() + (colon + 1), name.data() + name.size(), output);
    if (layer != named.end() && !layer->second.output && parsed.ec == std::errc{} &&
        *parsed.ptr == '\0')
      return Source{layer->second.maker, output};
    std::vector<std::string> names = inputs_;
    for (const AnyModule& each : children()) names.push_back(each->name());
    throw InvalidArgument(fmt::format("{} reads {}, which is no input or layer{}", reader,
                                      in_quotes(name), suggestion(name, names)));
  };
  std::vector<std::vector<Source>> all(count + 1);
  for (std::size_t i = 0; i <= count; ++i) {
    const Sources* sources = i < count          ? sources_of(*children()[i])
                             : outputs_.empty() ? nullptr
                                                : &outputs_;
    if (sources == nullptr) all[i] = {{i == 0 ? count : i - 1}};
    for (const std::string& name : sources != nullptr ? *sources : Sources())
      all[i].push_back(
          resolve(name, i < count ? "the layer " + in_quotes(children()[i]->name()) : "an output"));
  }
  return all;
}

std::vector<std::size_t> Graph::order() const {
  if (std::ranges::count(outputs_, "") > 0)
    throw InvalidArgument("outputs: each must name an input or a layer");
  const std::vector<std::vector<Source>> sources = wiring();
  const std::size_t count = children().size();
  enum State : std::uint8_t { waiting, on_path, done };
  std::vector<State> states(count + 1, waiting);
  states[count] = done;
  std::vector<std::size_t> sorted;
  // Each layer on the way from a reader to what it reads, with how many of its sources were seen.
  std::vector<std::pair<std::size_t, std::size_t>> path;
  const auto visit = [&](std::size_t layer) {
    if (states[layer] == on_path) {
      std::vector<std::string> cycle;
      for (auto step = std::ranges::find(path, layer, &decltype(path)::value_type::first);
           step != path.end(); ++step)
        cycle.push_back(in_quotes(children()[step->first]->name()));
      cycle.push_back(cycle[0]);
      throw InvalidArgument(
          fmt::format("its layers form a cycle: {}", fmt::join(cycle, " reads ")));
    }
    if (std::exchange(states[layer], std::max(states[layer], on_path)) == waiting)
      path.emplace_back(layer, 0);
  };
  for (std::size_t first = 0; first < count; ++first) {
    for (visit(first); !path.empty();) {
      const auto [layer, seen] = path.back();
      ++path.back().second;
      if (seen < sources[layer].size()) {
        visit(sources[layer][seen].maker.value_or(count));
        continue;
      }
      states[sorted.emplace_back(layer)] = done;
      path.pop_back();
    }
  }
  return sorted;
}

Tensors Graph::compute_all(const Tensors& inputs) const {
  if (inputs.size() != inputs_.size())
    throw InvalidArgument(printable(fmt::format("it takes the inputs [{}], but got {}",
                                                fmt::join(inputs_, ", "), inputs.size())));
  const std::vector<std::vector<Source>> sources = wiring();
  const std::size_t count = children().size();
  std::vector<int> readers(count + 1);
  for (const std::vector<Source>& each : sources) {
    for (const Source& source : each) readers[source.maker.value_or(count)] += source.maker ? 1 : 0;
  }
  std::vector<Tensors> values(count + 1);
  values[count] = inputs;
  const auto read = [&](const std::vector<Source>& wanted) {
    Tensors tensors;
    for (const auto& [maker, output] : wanted) {
      if (!maker) {
        tensors.emplace_back();
        continue;
      }
      Tensors& made = values[*maker];
      if (output && *output >= made.size())
        throw InvalidArgument(fmt::format("the layer {} has {} outputs, and so none numbered {}",
                                          in_quotes(children()[*maker]->name()), made.size(),
                                          *output));
      if (output)
        tensors.push_back(made[*output]);
      else
        tensors.insert(tensors.end(), made.begin(), made.end());
      if (--readers[*maker] == 0) made.clear();
    }
    return tensors;
  };
  for (const std::size_t layer : order())
    values[layer] = children()[layer]->forward_all(read(sources[layer]));
  return read(sources[count]);
}

}  // namespace tarn::nn
