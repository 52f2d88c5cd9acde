// C++ cannot list an object's members. So a layer that was not registered is found in two ways: it
// lies within its owner's bytes, or its owner has been seen to call it.

#include <algorithm>
#include <set>
#include <utility>

#include "core/src/threads.hpp"
#include "nn/src/modules/display.hpp"
#include "nn/src/modules/running.hpp"

namespace tarn::nn::detail {
namespace {

struct Living {
  ForkSafe<> mutex;
  std::set<const void*> modules;
};

/// Never destroyed, so that static modules can outlive it.
Living& living() {
  static auto* const all = new Living;
  return *all;
}

std::vector<const void*> living_within(const void* start, std::size_t bytes) {
  const std::scoped_lock lock(living().mutex);
  return {living().modules.lower_bound(start),
          living().modules.lower_bound(static_cast<const std::byte*>(start) + bytes)};
}

bool contains(const Module& model, const Module& part) {
  return &model == &part || std::ranges::any_of(model.children(), [&](const AnyModule& child) {
    return contains(*child, part);
  });
}

}  // namespace

Whereabouts::Whereabouts() : is_temporary_(Running::is_any()) {
  const std::scoped_lock lock(living().mutex);
  living().modules.insert(this);
}

Whereabouts::Whereabouts(const Whereabouts& other) : Whereabouts() { *this = other; }
Whereabouts::Whereabouts(Whereabouts&& other) noexcept : Whereabouts() { *this = std::move(other); }

Whereabouts& Whereabouts::operator=(const Whereabouts& other) {
  if (this == &other) return *this;
  is_moved_from_ = other.is_moved_from_;
  ran_unregistered_ = other.ran_unregistered_.load();
  return *this;
}

Whereabouts& Whereabouts::operator=(Whereabouts&& other) noexcept {
  *this = std::as_const(other);
  other.is_moved_from_ = true;
  return *this;
}

Whereabouts::~Whereabouts() {
  const std::scoped_lock lock(living().mutex);
  living().modules.erase(this);
}

void Whereabouts::require_registered(const Module& model) {
  const Kind* kind = model.kind_;
  const auto holds_parameters = [&](const void* address) {
    const auto& member = static_cast<const Module&>(*static_cast<const Whereabouts*>(address));
    return &member != &model && !member.is_moved_from_ && !member.parameters().empty();
  };
  const void* start = dynamic_cast<const void*>(&model);
  if (model.ran_unregistered_ ||
      std::ranges::any_of(living_within(start, kind != nullptr ? kind->bytes : 0),
                          holds_parameters)) {
    throw InvalidArgument(place_of(model, "") + ": " + std::string(unregistered));
  }
  for (const AnyModule& child : model.children()) require_registered(*child);
}

bool Whereabouts::note_call(const Module& model, const Module& caller, const Module& callee) {
  const auto position = caller.child_positions_.find(callee.name());
  const bool is_child =
      position != caller.child_positions_.end() && &*caller.children_[position->second] == &callee;
  if (is_child || callee.is_temporary_ ||
      (callee.children_.empty() && callee.parameters_.empty()) || contains(model, callee) ||
      callee.parameters().empty()) {
    return false;
  }
  caller.ran_unregistered_ = true;
  return true;
}

}  // namespace tarn::nn::detail
