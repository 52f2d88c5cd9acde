#include "nn/src/model_file/sections.hpp"

#include <fmt/ranges.h>

#include "core/src/text.hpp"
#include "nn/src/config/read_fields.hpp"
#include "nn/src/model_file/pictures.hpp"
#include "nn/src/weights/paths.hpp"

namespace tarn::nn {
namespace {

// In the order of their enums.
const Keys interpolations{"bilinear", "bicubic", "nearest"};
const Keys crop_roundings{"even", "down"};

/// An object with no other keys than these, or null.
class Section {
 public:
  Section(const Json& object, const Keys& keys) : object_(object) {
    if (!object.is_null() && !object.is_object())
      throw InvalidArgument(shown(object) + " is not an object");
    require_known_keys(object, keys);
  }

  /// Leaves `member` as it is if the key is missing or null.
  void read(const char* key, auto& member, auto reader) const {
    if (object_.contains(key) && !object_[key].is_null())
      at_place(key, [&] { member = reader(object_[key]); });
  }

 private:
  const Json& object_;
};

Json as_list(const Json& value) { return value.is_array() ? value : Json::array({value}); }

Shape read_size(const Json& value) {
  if (value.empty())
    throw InvalidArgument(shown(value) + " is not one positive length, or a height and a width");
  return read_shape(as_list(value));
}

std::vector<double> read_per_channel(const Json& value) {
  const Json list = as_list(value);
  if (list.empty() || list.size() > 4 || !std::ranges::all_of(list, &Json::is_number)) {
    throw InvalidArgument(shown(value) + " is not one number, or one for each channel");
  }
  return list.get<std::vector<double>>();
}

std::string read_text(const Json& value) {
  if (!value.is_string()) throw InvalidArgument(shown(value) + " is not a string");
  return value.get<std::string>();
}

template <class Enum>
auto choice_among(const Keys& names) {
  return [&](const Json& value) {
    const auto found = std::ranges::find(names, lower_case(read_text(value)));
    if (found == names.end())
      throw InvalidArgument(
          fmt::format("{} is not one of {}", shown(value), fmt::join(names, ", ")));
    return static_cast<Enum>(found - names.begin());
  };
}

std::vector<Rename> read_renames(const Json& list) {
  const auto is_pair = [](const Json& pair) { return pair.is_array() && pair.size() == 2; };
  if (!list.is_array() || !std::ranges::all_of(list, is_pair))
    throw InvalidArgument(shown(list) + R"( is not a list of pairs, such as [["old.*", "new.*"]])");
  std::vector<Rename> renames;
  for (const Json& pair : list)
    check(renames.emplace_back(Rename{read_text(pair[0]), read_text(pair[1])}));
  return renames;
}

}  // namespace

PictureSettings read_picture(const Json& object) {
  const Section section(
      object, {"resize", "interpolation", "crop", "crop_rounding", "mean", "std", "arrays"});
  PictureSettings settings;
  section.read("resize", settings.resize, read_size);
  section.read("interpolation", settings.interpolation,
               choice_among<PictureSettings::Interpolation>(interpolations));
  section.read("crop", settings.crop, read_size);
  section.read("crop_rounding", settings.crop_rounding,
               choice_among<PictureSettings::CropRounding>(crop_roundings));
  section.read("mean", settings.mean, read_per_channel);
  section.read("std", settings.std, read_per_channel);
  section.read("arrays", settings.arrays, read_bool);
  check(settings);
  return settings;
}

Checkpoint read_checkpoint(const Json& object) {
  const Section section(object, {"name", "rename"});
  Checkpoint checkpoint;
  section.read("name", checkpoint.name, read_text);
  section.read("rename", checkpoint.rename, read_renames);
  return checkpoint;
}

std::string json_members(const PictureSettings& picture) {
  std::vector<std::string> members;
  const auto add = [&](std::string_view key, const auto& values) {
    if (!values.empty())
      members.push_back(fmt::format(R"("{}": [{}])", key, fmt::join(values, ", ")));
  };
  const auto add_choice = [&](std::string_view key, auto choice, const Keys& names) {
    if (const auto position = static_cast<std::size_t>(choice))
      members.push_back(fmt::format(R"("{}": "{}")", key, names.at(position)));
  };
  add("resize", picture.resize);
  add_choice("interpolation", picture.interpolation, interpolations);
  add("crop", picture.crop);
  add_choice("crop_rounding", picture.crop_rounding, crop_roundings);
  add("mean", picture.mean);
  add("std", picture.std);
  if (picture.arrays) members.emplace_back(R"("arrays": true)");
  return fmt::format("{}", fmt::join(members, ", "));
}

std::string json_members(const Checkpoint& checkpoint) {
  std::vector<std::string> pairs;
  pairs.reserve(checkpoint.rename.size());
  for (const Rename& rename : checkpoint.rename)
    pairs.push_back(
        fmt::format("\n    [{}, {}]", json_string(rename.from), json_string(rename.to)));
  std::vector<std::string> members;
  if (!checkpoint.name.empty()) members.push_back(R"("name": )" + json_string(checkpoint.name));
  if (!pairs.empty()) members.push_back(fmt::format(R"("rename": [{}])", fmt::join(pairs, ",")));
  return fmt::format("{}", fmt::join(members, ", "));
}

}  // namespace tarn::nn
