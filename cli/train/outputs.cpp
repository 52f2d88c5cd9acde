#include "cli/train/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/src/files/file.hpp"
#include "core/src/files/json.hpp"
#include "nn/src/train/checkpoint_file.hpp"

namespace tarn::cli {
namespace {

namespace fs = std::filesystem;

fs::path checkpoint_for(const TrainOptions& flags) {
  if (!flags.checkpoint.empty()) return flags.checkpoint;
  std::error_code ignored;
  // A device or a pipe has no place beside it.
  const bool is_special =
      fs::is_other(flags.output, ignored) || fs::path(flags.output).parent_path() == "/dev";
  return is_special ? "/dev/null" : flags.output + ".checkpoint";
}

std::vector<std::string> input_paths(const Options& options, const TrainOptions& flags) {
  std::vector<std::string> paths{options.model, options.weights};
  for (const auto* list :
       {&flags.data.data, &flags.data.labels, &flags.validation.data, &flags.validation.labels}) {
    // It may follow a name.
    for (const std::string& text : *list)
      paths.insert(paths.end(), {text, text.substr(text.find('=') + 1)});
  }
  return paths;
}

/// Other programs go by a file's name. This also keeps outputs off a folder's pictures.
void require_honest_name(const fs::path& path, std::string_view format) {
  static const std::set<std::string> known{".safetensors", ".csv",  ".svg",  ".npy", ".json",
                                           ".pt",          ".pth",  ".onnx", ".pdf", ".png",
                                           ".jpg",         ".jpeg", ".webp"};
  const std::string extension = lower_case(path.extension().string());
  if (extension != format && known.contains(extension))
    throw InvalidArgument(fmt::format("this is written as {}", format));
  if (kind_of(path) == FileKind::picture)
    throw InvalidArgument("this is a picture; give the output a path of its own");
}

}  // namespace

TrainOutputs::TrainOutputs(const Options& options, const TrainOptions& flags, const Ranks& ranks)
    : flags_(flags), checkpoint_(checkpoint_for(flags)) {
  if (!ranks.is_first()) return;
  const std::vector<std::string> inputs = input_paths(options, flags);
  std::set<fs::path> places;
  for (const auto& [path, format] : {std::pair<fs::path, const char*>(flags.output, ".safetensors"),
                                     {checkpoint_, ".safetensors"},
                                     {flags.log, ".csv"},
                                     {flags.plot, ".svg"}}) {
    if (path.empty()) continue;
    std::error_code ignored;
    const fs::path place = fs::weakly_canonical(fs::absolute(PendingFile(path).target()), ignored);
    if (fs::is_character_file(place, ignored)) continue;
    in_file(path, [&] {
      if (std::ranges::any_of(inputs, [&](const std::string& input) {
            return fs::equivalent(place, input, ignored);
          }))
        throw InvalidArgument("this is one of the inputs; give the output a path of its own");
      if (!places.insert(place).second)
        throw InvalidArgument("two outputs have this path; give each its own");
      require_honest_name(path, format);
    });
  }
}

std::optional<fs::path> TrainOutputs::keep_earlier_checkpoint() const {
  if (kind_of(checkpoint_) != FileKind::safetensors) return std::nullopt;
  const fs::path target = PendingFile(checkpoint_).target();
  fs::path aside = target.string() + ".previous";
  for (int number = 2; fs::exists(aside); ++number)
    aside = target.string() + ".previous" + std::to_string(number);
  fs::rename(target, aside);
  return aside;
}

void TrainOutputs::write_curves(const History& history, std::string_view title) const {
  if (!flags_.log.empty()) write_file(flags_.log, history.csv());
  if (!flags_.plot.empty()) write_file(flags_.plot, history.svg(title));
}

void TrainOutputs::write_weights(const NamedTensors& weights,
                                 const std::vector<std::string>& classes) const {
  Metadata metadata;
  if (!classes.empty()) metadata[classes_key] = Json(classes).dump();
  PendingFile file(flags_.output);
  write_safetensors(file, weights, metadata);
  file.commit();
}

std::vector<std::string> stored_classes(const fs::path& weights) {
  Metadata texts = read_metadata(weights);
  if (nn::is_checkpoint(texts)) texts = nn::CheckpointFile::peek(weights).notes;
  // Another program may have used the key for something else.
  const Json names = Json::parse(texts[classes_key], nullptr, false);
  if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string)) return {};
  std::vector<std::string> classes;
  for (const Json& name : names) classes.push_back(printable(name.get<std::string>()));
  return classes;
}

}  // namespace tarn::cli
