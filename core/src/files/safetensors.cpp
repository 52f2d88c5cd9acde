#include "core/src/files/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "core/src/files/json.hpp"
#include "core/src/files/read_values.hpp"

namespace tarn {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view metadata_key = "__metadata__";

Float16 from_e5m2(std::uint8_t bits) {
  return std::bit_cast<Float16>(static_cast<std::uint16_t>(bits << 8));
}

/// It has no infinities, and f16 has one more bit of exponent, with a bias that is 8 more.
Float16 from_e4m3(std::uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return Float16(NAN);
  return Float16(256 * std::bit_cast<Float16>(
                           static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7)));
}

template <Float16 (*Widen)(std::uint8_t)>
Tensor read_8_bit_floats(BinaryReader& file, const Shape& shape, bool /*big_endian*/) {
  const Tensor bytes = file.read_tensor({shape, DType::u8}, "a tensor");
  Tensor values({shape, DType::f16}, Device());
  std::ranges::transform(std::span(bytes.data<std::uint8_t>(), shape.elements()),
                         values.data<Float16>(), Widen);
  return values;
}

struct StoredType {
  std::string_view name;
  int64_t size;
  Tensor (*read)(BinaryReader&, const Shape&, bool);
};

template <class Stored, class Kept = Stored>
constexpr StoredType stored_as(std::string_view name) {
  return {name, sizeof(Stored), read_values<Stored, Kept>};
}

/// First those of DType, in its order.
constexpr std::array stored_types{stored_as<float>("F32"),
                                  stored_as<double>("F64"),
                                  stored_as<Float16>("F16"),
                                  stored_as<BFloat16>("BF16"),
                                  stored_as<std::int32_t>("I32"),
                                  stored_as<int64_t>("I64"),
                                  stored_as<std::uint8_t>("U8"),
                                  stored_as<std::int8_t>("I8"),
                                  StoredType{"BOOL", 1, read_bools},
                                  stored_as<std::int16_t, std::int32_t>("I16"),
                                  stored_as<std::uint16_t, std::int32_t>("U16"),
                                  stored_as<std::uint32_t, int64_t>("U32"),
                                  stored_as<std::uint64_t, int64_t>("U64"),
                                  StoredType{"F8_E4M3", 1, read_8_bit_floats<from_e4m3>},
                                  StoredType{"F8_E5M2", 1, read_8_bit_floats<from_e5m2>}};

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

const Json& member(const Json& object, const char* key) {
  if (!object.contains(key)) throw InvalidArgument(fmt::format("\"{}\" is missing", key));
  return object[key];
}

Entry read_entry(const std::string& name, const Json& json) {
  const Json& dtype = member(json, "dtype");
  const auto* type = std::ranges::find(
      stored_types, dtype.is_string() ? dtype.get<std::string>() : "", &StoredType::name);
  if (type == stored_types.end()) {
    throw InvalidArgument(
        fmt::format("the type {} is not read; save it as F32, F64, F16 or BF16", shown(dtype)));
  }
  const Shape shape = read_shape(member(json, "shape"));
  const int64_t bytes = checked_mul(shape.elements(), type->size);
  const Json& offsets = member(json, "data_offsets");
  if (!offsets.is_array() || offsets.size() != 2 || whole_number(offsets[0]) < 0 ||
      checked_add(whole_number(offsets[0]), bytes) != whole_number(offsets[1])) {
    throw InvalidArgument(fmt::format("the offsets {} do not span the {} bytes of {} {}",
                                      shown(offsets), bytes, type->name, to_string(shape)));
  }
  return {name, type, shape, whole_number(offsets[0]), whole_number(offsets[1])};
}

Json read_json_header(BinaryReader& file) {
  const std::string start = file.read(std::min<int64_t>(file.remaining(), 9), "the header");
  if (start.size() < 9 || start[8] != '{') throw InvalidArgument("it is not a safetensors file");
  file.seek(0);
  const int64_t length = file.read_little_endian(8, "the header");
  if (length > most_json_bytes && length <= file.remaining()) {
    throw InvalidArgument(
        fmt::format("its header is larger than the limit of {} MiB", most_json_bytes >> 20));
  }
  return parse_json(file.read(length, "the header"));
}

/// In the order of their data, which they are checked to cover exactly.
std::vector<Entry> read_entries(const Json& header, int64_t data_bytes) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) continue;
    entries.push_back(
        at_place(in_quotes(item.key()), [&] { return read_entry(item.key(), item.value()); }));
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw InvalidArgument(fmt::format("the data of {} overlaps another tensor's or follows a gap",
                                        in_quotes(entry.name)));
    }
    covered = entry.end;
  }
  if (covered != data_bytes) {
    throw InvalidArgument(fmt::format(
        "the file is truncated or damaged: its header claims {} bytes of data, but it holds {}",
        covered, data_bytes));
  }
  return entries;
}

Metadata texts_in(const Json& header, std::string_view key) {
  Metadata texts;
  const Json object = header.value(std::string(key), Json());
  for (const auto& item : object.items()) {
    if (object.is_object() && item.value().is_string())
      texts[item.key()] = item.value().get<std::string>();
  }
  return texts;
}

void add_metadata(const Metadata& metadata, StoredTensors& stored) {
  for (const auto& [key, text] : metadata) {
    const bool is_alias = stored.tensors.contains(text) && !stored.tensors.contains(key);
    (is_alias ? stored.aliases : stored.metadata)[key] = text;
  }
}

bool is_index(const fs::path& path) {
  const FileKind kind = kind_of(path);
  return kind == FileKind::json ||
         (kind == FileKind::unknown && lower_case(path.extension().string()) == ".json");
}

void add_file(const fs::path& path, StoredTensors& stored) {
  in_file_of(FileKind::safetensors, path, [&] {
    BinaryReader file(path);
    const Json header = read_json_header(file);
    for (const Entry& entry : read_entries(header, file.remaining())) {
      if (!stored.tensors.emplace(entry.name, entry.type->read(file, entry.shape, false)).second)
        throw InvalidArgument(in_quotes(entry.name) + " is in another shard too");
    }
    add_metadata(texts_in(header, metadata_key), stored);
  });
}

void add_shards(const fs::path& path, StoredTensors& stored) {
  const Json index = parse_json(read_file(path, most_json_bytes));
  const Json places = index.is_object() ? index.value("weight_map", Json()) : Json();
  if (!places.is_object() || !std::ranges::all_of(places, &Json::is_string))
    throw InvalidArgument(
        R"(it is JSON, but not a safetensors index: it has no "weight_map" of file names)");
  std::set<fs::path> shards;
  for (const Json& name : places)
    shards.insert(fs::path(name.get<std::string>()).lexically_normal());
  for (const fs::path& shard : shards) {
    if (shard.empty() || shard.is_absolute() || *shard.begin() == "..")
      throw InvalidArgument("the shard " + in_quotes(shard.string()) +
                            " is not in the index's folder");
    add_file(path.parent_path() / shard, stored);
  }
  add_metadata(texts_in(index, "metadata"), stored);
  for (const auto& item : places.items()) {
    if (!stored.tensors.contains(item.key()) && !stored.aliases.contains(item.key()))
      throw InvalidArgument(fmt::format("{} is not in {}, or any other shard",
                                        in_quotes(item.key()), shown(item.value())));
  }
}

}  // namespace

StoredTensors read_safetensors(const fs::path& path) {
  StoredTensors stored;
  if (is_index(path)) {
    in_file(path, [&] { add_shards(path, stored); });
  } else {
    add_file(path, stored);
  }
  return stored;
}

Metadata read_metadata(const fs::path& path) {
  if (is_index(path)) return {};
  return in_file_of(FileKind::safetensors, path, [&] {
    BinaryReader file(path);
    return texts_in(read_json_header(file), metadata_key);
  });
}

NamedTensors load_safetensors(const fs::path& path) { return read_safetensors(path).tensors; }

void save_safetensors(const fs::path& path, const NamedTensors& tensors) {
  PendingFile file(path);
  write_safetensors(file, tensors);
  file.commit();
}

void write_safetensors(PendingFile& file, const NamedTensors& tensors) {
  write_safetensors(file, tensors, {});
}

void write_safetensors(PendingFile& file, const NamedTensors& tensors, const Metadata& metadata) {
  // Widest first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, {}, [](const auto& item) {
    return std::pair(-size_of(item.second.dtype()), item.first);
  });

  std::string header = fmt::format(R"({{"{}":{{"format":"pt")", metadata_key);
  for (const auto& [key, text] : metadata)
    header += "," + json_string(key) + ":" + json_string(text);
  header += '}';
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == metadata_key) throw InvalidArgument(in_quotes(name) + " cannot name a tensor");
    if (parse_json(json_string(name)) != name)
      throw InvalidArgument("the name " + in_quotes(name) + " is not UTF-8");
    const int64_t end = offset + tensor.type().bytes();
    header +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(name),
                    stored_types.at(static_cast<std::size_t>(tensor.dtype())).name,
                    to_string(tensor.shape()), offset, end);
    offset = end;
  }
  header += '}';
  if (std::ssize(header) > most_json_bytes)
    throw InvalidArgument("the names and the metadata are too long for the file to be read again");
  header.resize(round_up(std::ssize(header), 8), ' ');

  file.write(little_endian(std::ssize(header), 8) + header);
  for (const auto& item : ordered) write_values(file, item.second);
}

}  // namespace tarn
