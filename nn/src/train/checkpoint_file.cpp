#include "nn/src/train/checkpoint_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/src/files/file.hpp"
#include "core/src/files/json.hpp"

namespace tarn::nn {
namespace {

constexpr int64_t version = 1;
constexpr const char* metadata_key = "tarn_checkpoint";
constexpr std::string_view state_prefix = "tarn/";
/// Far beyond any run, and far from overflowing.
constexpr int64_t largest_count = int64_t{1} << 53;

constexpr std::array count_keys{std::pair("steps", &TrainingCounts::steps),
                                std::pair("updates", &TrainingCounts::updates),
                                std::pair("summed_steps", &TrainingCounts::summed_steps),
                                std::pair("summed_samples", &TrainingCounts::summed_samples)};
constexpr std::array text_keys{std::pair("settings", &CheckpointFile::settings),
                               std::pair("choices", &CheckpointFile::choices),
                               std::pair("notes", &CheckpointFile::notes)};

[[noreturn]] void throw_damaged(std::string_view key) {
  throw InvalidArgument(fmt::format("the checkpoint is damaged: it has no valid \"{}\"", key));
}

int64_t read_count(const Json& header, const char* key) {
  const Json value = header.is_object() ? header.value(key, Json()) : Json();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > largest_count) throw_damaged(key);
  return value.get<int64_t>();
}

CheckpointFile from_metadata(const Metadata& metadata) {
  if (!is_checkpoint(metadata))
    throw InvalidArgument("it holds weights alone, and is no checkpoint to resume from");
  const Json header = parse_json(metadata.at(metadata_key));
  if (const int64_t found = read_count(header, "version"); found != version) {
    throw InvalidArgument(
        fmt::format("the checkpoint has version {}, but this release of Tarn reads version {}",
                    found, version));
  }
  CheckpointFile file;
  for (const auto& [key, member] : count_keys) file.counts.*member = read_count(header, key);
  for (const auto& [key, member] : text_keys) {
    const Json texts = header.value(key, Json());
    if (!texts.is_object() || !std::ranges::all_of(texts, &Json::is_string)) throw_damaged(key);
    file.*member = texts.get<Metadata>();
  }
  return file;
}

}  // namespace

bool is_checkpoint(const Metadata& metadata) { return metadata.contains(metadata_key); }

NamedTensors take_training_state(StoredTensors& stored) {
  NamedTensors state;
  if (!is_checkpoint(stored.metadata)) return state;
  for (const auto& [name, tensor] : stored.tensors) {
    if (name.starts_with(state_prefix)) state[name.substr(state_prefix.size())] = tensor;
  }
  std::erase_if(stored.tensors,
                [](const auto& named) { return named.first.starts_with(state_prefix); });
  return state;
}

CheckpointFile CheckpointFile::peek(const std::filesystem::path& path) {
  const Metadata metadata = read_metadata(path);
  return in_file(path, [&] { return from_metadata(metadata); });
}

CheckpointFile CheckpointFile::load(const std::filesystem::path& path) {
  StoredTensors stored = read_safetensors(path);
  CheckpointFile file = in_file(path, [&] { return from_metadata(stored.metadata); });
  file.state = take_training_state(stored);
  file.weights = std::move(stored.tensors);
  return file;
}

void CheckpointFile::save(const std::filesystem::path& path) const {
  Json header{{"version", version}};
  for (const auto& [key, member] : count_keys) header[key] = counts.*member;
  for (const auto& [key, member] : text_keys) header[key] = this->*member;
  NamedTensors tensors = weights;
  for (const auto& [name, tensor] : state) tensors[std::string(state_prefix) + name] = tensor;
  PendingFile file(path);
  write_safetensors(file, tensors,
                    {{metadata_key, header.dump(-1, ' ', false, Json::error_handler_t::replace)}});
  file.commit();
}

}  // namespace tarn::nn
