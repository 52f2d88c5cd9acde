#pragma once

// Protocol buffers, read where they lie. The fields' numbers are those of onnx.proto.

#include <optional>
#include <string_view>

#include "tarn/shape.hpp"

namespace tarn::nn::onnx {

/// The most nodes in a model, and the most entries in any list of names or messages.
inline constexpr std::size_t most_entries = 500'000;

/// Each method goes through the whole message, and throws InvalidArgument if that is damaged.
class Message {
 public:
  explicit Message(std::string_view bytes = {}) : bytes_(bytes) {}

  std::size_t size() const { return bytes_.size(); }

  // Of a field that is given several times, the last counts.
  std::optional<int64_t> integer(int field) const;
  std::optional<std::string_view> bytes(int field) const;
  std::string_view text(int field) const { return bytes(field).value_or(""); }
  Message message(int field) const { return Message(text(field)); }

  // Repeated fields. Numbers may be packed or not.
  std::vector<std::string_view> texts(int field) const;
  std::vector<Message> messages(int field) const;
  Shape integers(int field, std::size_t most = most_entries) const;
  template <class T>
  std::vector<T> reals(int field) const;

  /// In a list of keys with values, the value of that key.
  std::optional<std::string_view> entry(int field, std::string_view key) const;

 private:
  std::string_view bytes_;
};

}  // namespace tarn::nn::onnx
