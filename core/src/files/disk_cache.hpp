#pragma once

// Keeps what is slow to work out for later processes. Nothing here fails: an entry that cannot be
// read or is damaged is missing, and one that cannot be written is dropped.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tarn {

class DiskCache {
 public:
  /// With an empty `folder`, it keeps nothing.
  DiskCache(std::filesystem::path folder, std::uintmax_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// In TARN_CACHE_DIR if that is set, and otherwise in the user's cache folder.
  static DiskCache of_user();

  /// The key must hold all that the value depends on.
  std::optional<std::string> find(const std::string& key) const;
  void keep(const std::string& key, const std::string& value) const;

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void drop_least_used() const;

  std::filesystem::path folder_;
  std::uintmax_t most_bytes_;
};

}  // namespace tarn
