#pragma once

#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tarn/nn/geometry.hpp"

namespace tarn::nn {

/// A Padding member, and the number of axes that it is for.
struct PaddingField {
  Padding* padding;
  int rank;
};

/// One row of a config's table, which drives loading, saving, checks, display and the schema.
struct Field {
  enum Presence : std::uint8_t {
    optional,
    required,
    /// Saved and displayed only if it differs from its default.
    when_set,
  };

  std::string_view key;
  std::variant<bool*, int64_t*, std::optional<int64_t>*, double*, std::string*, std::span<int64_t>,
               PaddingField, Shape*, std::vector<double>*, std::optional<double>*,
               std::optional<bool>*>
      member;
  std::string_view about;
  Presence presence = optional;
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  /// The values that a string may have; any if this is empty.
  std::vector<std::string> choices{};
  /// Another key that loads into this field.
  std::string_view alias{};
  /// The key in the display, if it differs.
  std::string_view label{};
  /// The key of an earlier field whose value is this field's default.
  std::string_view follows{};
  /// Whether an extent may be `keep_length`.
  bool may_keep_length = false;
};

using Fields = std::vector<Field>;

/// A field's value, detached from its config.
struct Setting {
  std::string key;
  std::string json;
  std::string label;
  std::string display;
  bool is_default = false;
};

namespace detail {

void check(std::string_view type, const Fields& fields);
std::vector<Setting> settings(const Fields& fields, const Fields& defaults);
std::string to_json(const std::vector<Setting>& settings);
void from_json(std::string_view type, const Fields& fields, std::string_view json);
void load(std::string_view type, const Fields& fields, const std::filesystem::path& path);
void save(const std::string& json, const std::filesystem::path& path);

}  // namespace detail

}  // namespace tarn::nn

/// Gives a config struct, which has `type()` and `fields()`, its other members. This is no base
/// class, because GCC warns about one wherever a config is written with designated initialisers.
/// A table points at members that it could write, so const members read it from a copy.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define TARN_SETTINGS(Self)                                                       \
  static Self load(const std::filesystem::path& path) {                           \
    Self config{};                                                                \
    ::tarn::nn::detail::load(type(), config.fields(), path);                      \
    return config;                                                                \
  }                                                                               \
  static Self from_json(std::string_view json) {                                  \
    Self config{};                                                                \
    ::tarn::nn::detail::from_json(type(), config.fields(), json);                 \
    return config;                                                                \
  }                                                                               \
  void save(const std::filesystem::path& path) const {                            \
    ::tarn::nn::detail::save(to_json(), path);                                    \
  }                                                                               \
  std::string to_json() const {                                                   \
    check();                                                                      \
    return ::tarn::nn::detail::to_json(settings());                               \
  }                                                                               \
  void check() const { ::tarn::nn::detail::check(type(), Self(*this).fields()); } \
  std::vector<::tarn::nn::Setting> settings() const {                             \
    return ::tarn::nn::detail::settings(Self(*this).fields(), Self{}.fields());   \
  }                                                                               \
  bool operator==(const Self& other) const { return to_json() == other.to_json(); }

/// Likewise for the config of a module, which `init` builds.
#define TARN_CONFIG(Self, ModuleType) \
  template <class Built = ModuleType> \
  Built init() const {                \
    return Built(*this);              \
  }                                   \
  TARN_SETTINGS(Self)
// NOLINTEND(bugprone-macro-parentheses)
