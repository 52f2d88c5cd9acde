#pragma once

#include <array>

#include "tarn/nn/config.hpp"

namespace tarn::nn {

/// In the order of Padding::Mode.
inline constexpr std::array<std::string_view, 3> padding_names{"Valid", "Same", "SameLower"};

/// A value as it is saved, and as it is displayed.
struct Text {
  std::string json;
  std::string display;
};

Text text_of(const Field& field);

void check_fields(const Fields& fields);

/// `"key": value` for each setting.
std::string json_members(const std::vector<Setting>& settings, std::string_view separator);

/// A JSON object with any type, and the settings that are not at their defaults. So it stays the
/// same when a later release adds a setting.
std::string described(std::string_view type, std::vector<Setting> settings);
std::string described(const auto& config) { return described(config.type(), config.settings()); }
template <class... Configs>
std::string described(const std::variant<Configs...>& choice) {
  return std::visit([](const auto& config) { return described(config); }, choice);
}

// Rows that several tables have.

inline Field count_field(std::string_view key, int64_t& count, std::string_view about) {
  return {.key = key, .member = &count, .about = about, .presence = Field::required, .least = 1};
}

inline Field bias_field(bool& bias) {
  return {.key = "bias", .member = &bias, .about = "Adds a learned bias."};
}

inline Field probability_field(std::string_view key, double& p, std::string_view about) {
  return {.key = key, .member = &p, .about = about, .least = 0, .most = 1};
}

inline Field kernel_size_field(std::span<int64_t> extents) {
  return {.key = "kernel_size",
          .member = extents,
          .about = "The window's size.",
          .presence = Field::required,
          .least = 1};
}

inline Field dilation_field(std::span<int64_t> extents,
                            Field::Presence presence = Field::optional) {
  return {.key = "dilation",
          .member = extents,
          .about = "The step between a window's taps; 1 is dense.",
          .presence = presence,
          .least = 1};
}

inline Field padding_field(Padding& padding, int rank, Field::Presence presence = Field::optional) {
  return {.key = "padding",
          .member = PaddingField{&padding, rank},
          .about = "The cells added round the input.",
          .presence = presence};
}

inline Field inplace_field(bool& inplace) {
  return {.key = "inplace",
          .member = &inplace,
          .about = "Has no effect: the input is never overwritten.",
          .presence = Field::when_set};
}

}  // namespace tarn::nn
