#include "core/src/place.hpp"

namespace tarn {
namespace {

constinit thread_local AtPlace* innermost = nullptr;

}  // namespace

AtPlace::AtPlace(PlaceRef place)
    : place_(std::move(place)), outer_(std::exchange(innermost, this)) {}

AtPlace::~AtPlace() { innermost = outer_; }

PlaceRef AtPlace::current() {
  if (innermost == nullptr) return nullptr;
  if (innermost->place_ == nullptr) innermost->place_ = innermost->describe();
  return innermost->place_;
}

}  // namespace tarn
