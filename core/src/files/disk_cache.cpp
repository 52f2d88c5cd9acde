// An entry is a file that holds a checksum, the key, a zero and the value. It appears whole or not
// at all, so processes need no lock.

#include "core/src/files/disk_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/src/files/file.hpp"

namespace tarn {
namespace {

namespace fs = std::filesystem;

constexpr const char* entry_extension = ".tarn-cache";
constexpr std::size_t digest_size = 16;

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

fs::path users_folder() {
  if (const char* chosen = std::getenv("TARN_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches == '/')
    return fs::path(caches) / "tarn";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache" / "tarn" : fs::path();
}

}  // namespace

DiskCache DiskCache::of_user() { return {users_folder(), std::uintmax_t{256} << 20}; }

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / (digest(key) + entry_extension);
}

std::optional<std::string> DiskCache::find(const std::string& key) const try {
  const fs::path path = path_of(key);
  if (folder_.empty() || !fs::is_regular_file(path)) return std::nullopt;
  const std::string bytes = read_file(path, static_cast<int64_t>(most_bytes_));
  const std::string_view entry = std::string_view(bytes).substr(digest_size);
  if (!bytes.starts_with(digest(entry)) || !entry.starts_with(key + '\0')) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return std::string(entry.substr(key.size() + 1));
} catch (const std::exception&) {
  return std::nullopt;
}

void DiskCache::keep(const std::string& key, const std::string& value) const try {
  if (folder_.empty()) return;
  if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
  const std::string entry = key + '\0' + value;
  write_file(path_of(key), digest(entry) + entry);
  drop_least_used();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  // The next process works it out again.
}

void DiskCache::drop_least_used() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    std::error_code gone;
    const std::uintmax_t size = file.file_size(gone);
    // A small file still takes a block.
    if (!gone && file.path().extension() == entry_extension)
      entries.emplace_back(file.last_write_time(gone), std::max<std::uintmax_t>(size, 4096),
                           file.path());
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > most_bytes_) fs::remove(path);
  }
}

}  // namespace tarn
