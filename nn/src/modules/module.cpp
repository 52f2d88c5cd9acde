#include "tarn/nn/module.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "core/src/text.hpp"
#include "nn/src/modules/bindings.hpp"
#include "nn/src/modules/display.hpp"
#include "nn/src/modules/running.hpp"

namespace tarn::nn {
namespace {

constexpr std::string_view moved_from =
    "this module was moved from; pass a copy if you need it again";

void display(const Module& module, int depth, const std::string& indent, std::string& out) {
  out += printable(module.shown_type());
  const int64_t parameters = module.parameter_count();
  const std::string count = parameters > 0 ? fmt::format("params: {}", parameters) : "";
  if (module.children().empty() || depth <= 0) {
    const std::string settings = display_settings(module, true);
    if (settings.empty() && count.empty()) return;
    out +=
        fmt::format(" {{{}{}{}}}", settings, settings.empty() || count.empty() ? "" : ", ", count);
    return;
  }
  const std::string deeper = indent + "  ";
  out += " {\n";
  for (const Setting& setting : module.settings())
    out += fmt::format("{}{}: {}\n", deeper, setting.label, setting.display);
  for (const AnyModule& child : module.children()) {
    out += fmt::format("{}{}: ", deeper, printable(child->name()));
    display(*child, depth - 1, deeper, out);
    out += '\n';
  }
  if (!count.empty()) out += deeper + count + '\n';
  out += indent + '}';
}

}  // namespace

AnyModule::AnyModule(const AnyModule& other) : AnyModule(copy_of(*other)) {}
AnyModule::AnyModule(AnyModule&& other) noexcept = default;
AnyModule::~AnyModule() = default;

AnyModule& AnyModule::operator=(AnyModule other) noexcept {
  module_ = std::move(other.module_);
  return *this;
}

Module& AnyModule::held() const {
  if (module_ == nullptr) throw InvalidArgument(std::string(moved_from));
  return *module_;
}

AnyModule AnyModule::copy_of(const Module& held) {
  const detail::Kind* kind = held.kind_;
  if (kind == nullptr || kind->copy == nullptr)
    throw InvalidArgument(place_of(held, "") +
                          ": it must be copied here; make it copyable, and pass it by its own C++ "
                          "type or as a child");
  return kind->copy(held);
}

void Module::require_weights() const {
  for (const Parameter& own : parameters_) {
    if (!own.value.is_placeholder()) continue;
    throw InvalidArgument(std::string(Running::is_unregistered() ? unregistered : no_weights));
  }
}

void Module::require_whole() const {
  if (is_moved_from_) throw InvalidArgument(std::string(moved_from));
}

const std::vector<AnyModule>& Module::children() const {
  require_whole();
  return children_;
}

void Module::to(const Device& device) {
  each_parameter([&](const std::string&, Parameter& each) {
    each.value = each.value.is_placeholder() ? Tensor::placeholder(each.value.type(), device)
                                             : each.value.to(device);
  });
}

void Module::to(DType dtype) {
  if (!is_floating(dtype))
    throw InvalidArgument(fmt::format("weights cannot be {}", to_string(dtype)));
  each_parameter([&](const std::string&, Parameter& each) {
    Tensor& value = each.value;
    const DType kept = each.at_least_f32 ? at_least_f32(dtype) : dtype;
    value = value.is_placeholder() ? Tensor::placeholder({value.shape(), kept}, value.device())
                                   : value.to(kept);
  });
}

const Module& Module::child(std::string_view name) const {
  require_whole();
  const auto found = child_positions_.find(name);
  if (found == child_positions_.end())
    throw InvalidArgument("there is no child " + in_quotes(name));
  return *children_[found->second];
}

const Parameter& Module::find_parameter(std::string_view name) const {
  require_whole();
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  if (found == parameters_.end()) throw InvalidArgument("there is no parameter " + in_quotes(name));
  return *found;
}

const Tensor& Module::parameter(std::string_view name) const {
  return Bindings::value_of(find_parameter(name));
}

void Module::update_statistic(std::string_view name, const Tensor& value) const {
  Bindings::update(find_parameter(name), value);
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& own : parameters_)
    count = checked_add(count, own.learned ? own.value.shape().elements() : 0);
  for (const AnyModule& each : children()) count = checked_add(count, each->parameter_count());
  return count;
}

void Module::each_parameter(const std::function<void(const std::string&, Parameter&)>& visit,
                            const std::string& prefix) {
  require_whole();
  for (Parameter& own : parameters_)
    visit(own.name.empty() ? prefix.substr(0, prefix.size() - 1) : prefix + own.name, own);
  for (AnyModule& each : children_)
    each->each_parameter(visit, has_nested_paths() ? prefix + each->name() + "." : prefix);
}

std::vector<std::pair<std::string, const Parameter*>> Module::parameters() const {
  std::vector<std::pair<std::string, const Parameter*>> all;
  // The walk changes nothing.
  const_cast<Module*>(this)->each_parameter(
      [&](const std::string& path, Parameter& each) { all.emplace_back(path, &each); });
  return all;
}

void Module::add_child(std::string name, AnyModule child) {
  require_whole();
  child->require_whole();
  if (name.empty()) throw InvalidArgument("a layer's name must not be empty");
  if (!child_positions_.emplace(name, children_.size()).second) {
    throw InvalidArgument(fmt::format("two layers are named {}; rename one", in_quotes(name)));
  }
  child->set_name(std::move(name));
  children_.push_back(std::move(child));
}

void Module::add_parameter(Parameter parameter) {
  if (!is_floating(parameter.value.dtype())) {
    throw InvalidArgument(fmt::format(
        "the parameter {} is {}, but parameters are floating-point; keep it as a plain member",
        in_quotes(parameter.name), to_string(parameter.value.dtype())));
  }
  parameters_.push_back(std::move(parameter));
}

std::string display_settings(const Module& module, bool with_defaults) {
  std::string text;
  for (const Setting& setting : module.settings()) {
    if (setting.is_default && !with_defaults) continue;
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", setting.label, setting.display);
  }
  return text;
}

std::string to_string(const Module& module, int depth) {
  std::string text;
  display(module, depth, "", text);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  return out << to_string(module);
}

}  // namespace tarn::nn
