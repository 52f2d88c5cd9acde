#pragma once

#include <memory>
#include <string>

#include "tarn/error.hpp"

namespace tarn {

/// The layer that some work belongs to.
struct Place {
  /// For messages.
  std::string text;
  /// In the model's summary.
  std::size_t row = 0;
};

/// Null outside any layer.
using PlaceRef = std::shared_ptr<const Place>;

/// For a scope, says where this thread's work belongs.
class AtPlace {
 public:
  explicit AtPlace(PlaceRef place = {});
  AtPlace(const AtPlace&) = delete;
  AtPlace& operator=(const AtPlace&) = delete;
  virtual ~AtPlace();

  static PlaceRef current();

 private:
  /// Gives a place that was not known at first. Most eager calls never need theirs.
  virtual PlaceRef describe() const { return nullptr; }

  PlaceRef place_;
  AtPlace* outer_;
};

/// Runs `work` there, and puts the place in front of an error that has none.
template <class Work>
decltype(auto) at_place(const PlaceRef& place, Work&& work) {
  const AtPlace scope(place);
  try {
    return std::forward<Work>(work)();
  } catch (Error& error) {
    if (place != nullptr && !error.located()) error.locate(place->text);
    throw;
  }
}

}  // namespace tarn
