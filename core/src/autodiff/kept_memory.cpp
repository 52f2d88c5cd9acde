#include "core/src/autodiff/kept_memory.hpp"

#include "core/src/internals.hpp"

namespace tarn {
namespace {

/// Unlike the list itself, this may be read while the thread ends.
constinit thread_local bool has_listeners = false;

struct Listeners : std::vector<std::weak_ptr<KeptMemory>> {
  ~Listeners() { has_listeners = false; }

  void drop_expired() {
    std::erase_if(*this, [](const std::weak_ptr<KeptMemory>& some) { return some.expired(); });
    has_listeners = !empty();
  }
};

thread_local Listeners listeners;

}  // namespace

std::shared_ptr<KeptMemory> KeptMemory::make() {
  auto made = std::make_shared<KeptMemory>();
  listeners.push_back(made);
  listeners.drop_expired();
  return made;
}

void KeptMemory::note_write(const Tensor& target) {
  if (!has_listeners) return;
  listeners.drop_expired();
  for (const std::weak_ptr<KeptMemory>& listener : listeners) {
    const std::shared_ptr<KeptMemory> kept = listener.lock();
    if (kept != nullptr && kept->blocks_.contains(Internals::block(target)))
      kept->was_overwritten_ = true;
  }
}

void KeptMemory::add(const Tensor& tensor) {
  if (tensor.defined() && !tensor.is_placeholder()) blocks_.insert(Internals::block(tensor));
}

}  // namespace tarn
