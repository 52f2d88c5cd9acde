#include "core/src/graph/shared_constants.hpp"

namespace tarn {
namespace {

std::string bytes_of(const Tensor& dense) {
  std::string bytes(dense.type().bytes(), '\0');
  dense.device().backend().download(bytes.data(), dense.raw_data(), std::ssize(bytes),
                                    dense.device().stream());
  return bytes;
}

}  // namespace

Tensor SharedConstants::share(const Tensor& values) {
  if (values.shape().elements() == 0) return values;
  const std::string bytes = bytes_of(values);
  const std::size_t hash = std::hash<std::string>()(bytes);
  const std::scoped_lock lock(mutex_);
  std::erase_if(known_, [](const auto& item) { return item.second.expired(); });
  std::shared_ptr<Tensor> owner;
  for (auto [item, end] = known_.equal_range(hash); item != end && owner == nullptr; ++item) {
    if (auto held = item->second.lock(); held != nullptr && bytes_of(*held) == bytes) owner = held;
  }
  if (owner == nullptr) {
    owner = std::make_shared<Tensor>(values);
    known_.emplace(hash, owner);
  }
  return Tensor::borrow(owner->raw_data(), values.type(), values.device(), owner);
}

}  // namespace tarn
