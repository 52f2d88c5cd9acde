#pragma once

#include <list>
#include <map>

#include "core/src/threads.hpp"

namespace tarn {

/// Keeps the values that were used most recently. Threads can share it.
template <class Key, class Value>
class BoundedCache {
 public:
  explicit BoundedCache(std::size_t capacity) : capacity_(capacity) {}

  /// `key` compares like a Key. Making a value may take long, so other threads carry on meanwhile.
  Value get(const auto& key, const auto& make) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = entries_.find(key); found != entries_.end()) {
        by_age_.splice(by_age_.end(), by_age_, found->second.age);
        return found->second.value;
      }
    }
    Value value = make();
    // Destroyed after the lock is released, since that may wait for a device.
    typename Entries::node_type evicted;
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = entries_.try_emplace(Key(key), Entry{value, {}});
    if (is_new) entry->second.age = by_age_.insert(by_age_.end(), &entry->first);
    if (entries_.size() > capacity_) {
      evicted = entries_.extract(*by_age_.front());
      by_age_.pop_front();
    }
    return value;
  }

 private:
  struct Entry {
    Value value;
    typename std::list<const Key*>::iterator age;
  };
  using Entries = std::map<Key, Entry, std::less<>>;

  std::size_t capacity_;
  ForkSafe<> mutex_;
  Entries entries_;
  std::list<const Key*> by_age_;
};

}  // namespace tarn
