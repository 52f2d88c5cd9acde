#include <fmt/core.h>

#include <algorithm>

#include "core/src/files/file.hpp"
#include "core/src/files/json.hpp"

namespace tarn {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

/// In the order of DType.
constexpr std::array<std::string_view, 7> dtype_names{"F32", "F64", "F16", "BF16",
                                                      "I32", "I64", "U8"};

struct Entry {
  std::string name;
  TensorType type;
  int64_t begin;
  int64_t end;
};

const Json& member(const Json& object, const char* key) {
  if (!object.contains(key)) throw InvalidArgument(fmt::format("\"{}\" is missing", key));
  return object[key];
}

Entry read_entry(const std::string& name, const Json& json) {
  const Json& dtype = member(json, "dtype");
  const auto* known =
      std::ranges::find(dtype_names, dtype.is_string() ? dtype.get<std::string>() : "");
  if (known == dtype_names.end()) {
    throw InvalidArgument(
        fmt::format("the type {} is not read; save it as F32, F64, F16 or BF16", shown(dtype)));
  }
  const TensorType type{read_shape(member(json, "shape")),
                        static_cast<DType>(known - dtype_names.begin())};
  const Json& offsets = member(json, "data_offsets");
  if (!offsets.is_array() || offsets.size() != 2 || whole_number(offsets[0]) < 0 ||
      checked_add(whole_number(offsets[0]), type.bytes()) != whole_number(offsets[1])) {
    throw InvalidArgument(fmt::format("the offsets {} do not span the {} bytes of {}",
                                      shown(offsets), type.bytes(), to_string(type)));
  }
  return {name, type, whole_number(offsets[0]), whole_number(offsets[1])};
}

/// In the order of their data, which they are checked to cover exactly.
std::vector<Entry> read_header(BinaryReader& file) {
  const std::string start = file.read(std::min<int64_t>(file.remaining(), 9), "the header");
  if (start == "version h")
    throw InvalidArgument("it is a Git LFS pointer; fetch the weights with `git lfs pull`");
  if (start.size() < 9 || start[8] != '{') {
    throw InvalidArgument(
        "it is not a safetensors file; convert a .pt or .pth checkpoint with "
        "safetensors.torch.save_file");
  }
  file.seek(0);
  const int64_t length = file.read_little_endian(8, "the header");
  if (length > most_json_bytes && length <= file.remaining()) {
    throw InvalidArgument(
        fmt::format("its header is larger than the limit of {} MiB", most_json_bytes >> 20));
  }
  const Json header = parse_json(file.read(length, "the header"));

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
  if (covered != file.remaining()) {
    throw InvalidArgument(fmt::format(
        "the file is truncated or damaged: its header claims {} bytes of data, but it holds {}",
        covered, file.remaining()));
  }
  return entries;
}

}  // namespace

NamedTensors load_safetensors(const std::filesystem::path& path) {
  return in_file(path, [&] {
    BinaryReader file(path);
    NamedTensors tensors;
    for (const Entry& entry : read_header(file))
      tensors[entry.name] = file.read_tensor(entry.type, "a tensor");
    return tensors;
  });
}

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  // Widest first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, {}, [](const auto& item) {
    return std::pair(-size_of(item.second.dtype()), item.first);
  });

  std::string header = fmt::format(R"({{"{}":{{"format":"pt"}})", metadata_key);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == metadata_key) throw InvalidArgument(in_quotes(name) + " cannot name a tensor");
    if (parse_json(json_string(name)) != name)
      throw InvalidArgument("the name " + in_quotes(name) + " is not UTF-8");
    const int64_t end = offset + tensor.type().bytes();
    header +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(name),
                    dtype_names.at(static_cast<std::size_t>(tensor.dtype())),
                    to_string(tensor.shape()), offset, end);
    offset = end;
  }
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');

  PendingFile file(path);
  file.write(little_endian(std::ssize(header), 8) + header);
  for (const auto& item : ordered) write_values(file, item.second);
  file.commit();
}

}  // namespace tarn
