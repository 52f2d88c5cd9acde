#include "nn/src/modules/running.hpp"

#include <utility>

#include "core/src/text.hpp"
#include "nn/src/modules/display.hpp"

namespace tarn::nn {
namespace {

constinit thread_local CallLog* call_log = nullptr;
constinit thread_local const Running* innermost_call = nullptr;

}  // namespace

std::string place_of(const Module& module, const std::string& path) {
  const std::string& name = path.empty() ? module.name() : path;
  return printable(name.empty() ? module.shown_type() : name + " (" + module.shown_type() + ")");
}

CallLog::CallLog()
    : outer_log_(std::exchange(call_log, this)),
      outer_call_(std::exchange(innermost_call, nullptr)) {}

CallLog::~CallLog() {
  call_log = outer_log_;
  innermost_call = outer_call_;
}

Running::Running(const Module& module)
    : module_(module),
      caller_(innermost_call),
      outermost_(caller_ != nullptr ? caller_->outermost_ : module),
      is_unregistered_(caller_ != nullptr &&
                       (caller_->is_unregistered_ ||
                        detail::Whereabouts::note_call(outermost_, caller_->module_, module))),
      depth_(caller_ != nullptr ? caller_->depth_ + 1 : 0) {
  if (call_log != nullptr) {
    row_ = call_log->calls.size();
    call_log->calls.push_back({Summary::Row{.name = module.name(),
                                            .path = path(),
                                            .type = module.shown_type(),
                                            .settings = display_settings(module, false),
                                            .depth = depth_,
                                            .parameters = module.parameter_count()}});
  }
  innermost_call = this;
}

Running::~Running() { innermost_call = caller_; }

bool Running::is_any() { return innermost_call != nullptr; }

const Module* Running::innermost_module() { return is_any() ? &innermost_call->module_ : nullptr; }

bool Running::is_unregistered() { return is_any() && innermost_call->is_unregistered_; }

void Running::returns(const Tensor& output) const {
  if (call_log != nullptr) call_log->calls[row_].outputs = {output};
}

void Running::returns(const Tensors& outputs) const {
  if (call_log != nullptr) call_log->calls[row_].outputs = outputs;
}

void Running::fails(Error& error) const {
  if (call_log != nullptr && (!error.located() || row_ > call_log->failed_call))
    call_log->failed_call = row_;
  if (!error.located()) error.locate(describe()->text);
}

PlaceRef Running::describe() const {
  return std::make_shared<const Place>(Place{place_of(module_, path()), row_});
}

std::string Running::path() const {
  if (caller_ == nullptr) return "";
  const std::string above = caller_->path();
  return above.empty() ? module_.name() : above + "." + module_.name();
}

}  // namespace tarn::nn
