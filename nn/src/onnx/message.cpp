#include "nn/src/onnx/message.hpp"

#include <fmt/format.h>

#include <protozero/pbf_reader.hpp>

#include "tarn/error.hpp"

namespace tarn::nn::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// Calls `read(reader, is_packed)` for each value of the field. Those are of the type `single`, or
/// else packed. protozero checks wire types only by assertion.
void for_each(std::string_view bytes, int field, Wire single, const auto& read) try {
  pbf_reader reader(bytes.data(), bytes.size());
  while (reader.next(field)) {
    if (reader.wire_type() != single && reader.wire_type() != Wire::length_delimited)
      throw protozero::unknown_pbf_wire_type_exception();
    read(reader, reader.wire_type() != single);
  }
} catch (const protozero::exception&) {
  throw InvalidArgument("the file is truncated or damaged, or is no ONNX model");
}

std::string_view view_of(pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

template <class List>
void append(List& list, typename List::value_type value, std::size_t most) {
  if (list.size() == most)
    throw InvalidArgument(fmt::format("a list in it has more than {} entries", most));
  list.push_back(value);
}

}  // namespace

std::optional<int64_t> Message::integer(int field) const {
  const Shape all = integers(field);
  return all.empty() ? std::nullopt : std::optional(all.back());
}

std::optional<std::string_view> Message::bytes(int field) const {
  const std::vector<std::string_view> all = texts(field);
  return all.empty() ? std::nullopt : std::optional(all.back());
}

std::vector<std::string_view> Message::texts(int field) const {
  std::vector<std::string_view> all;
  for_each(bytes_, field, Wire::length_delimited,
           [&](pbf_reader& reader, bool) { append(all, view_of(reader), most_entries); });
  return all;
}

std::vector<Message> Message::messages(int field) const {
  const std::vector<std::string_view> all = texts(field);
  return {all.begin(), all.end()};
}

Shape Message::integers(int field, std::size_t most) const {
  Shape all;
  for_each(bytes_, field, Wire::varint, [&](pbf_reader& reader, bool is_packed) {
    if (!is_packed) return append(all, reader.get_int64(), most);
    for (const int64_t value : reader.get_packed_int64()) append(all, value, most);
  });
  return all;
}

template <class T>
std::vector<T> Message::reals(int field) const {
  constexpr bool is_float = std::is_same_v<T, float>;
  std::vector<T> all;
  const auto read = [&](pbf_reader& reader, bool is_packed) {
    if constexpr (is_float) {
      if (!is_packed) return all.push_back(reader.get_float());
      for (const T value : reader.get_packed_float()) all.push_back(value);
    } else {
      if (!is_packed) return all.push_back(reader.get_double());
      for (const T value : reader.get_packed_double()) all.push_back(value);
    }
  };
  for_each(bytes_, field, is_float ? Wire::fixed32 : Wire::fixed64, read);
  return all;
}

template std::vector<float> Message::reals(int) const;
template std::vector<double> Message::reals(int) const;

std::optional<std::string_view> Message::entry(int field, std::string_view key) const {
  for (const Message& pair : messages(field)) {
    if (pair.text(1) == key) return pair.text(2);
  }
  return std::nullopt;
}

}  // namespace tarn::nn::onnx
