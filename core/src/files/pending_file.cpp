#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/src/files/file.hpp"

namespace tarn {
namespace {

namespace fs = std::filesystem;

constexpr const char* descriptors = "/proc/self/fd";

template <class Kind>
[[noreturn]] void throw_write_error(const fs::path& path) {
  throw Kind(fmt::format("{}: cannot write it: {}", printable(path.string()), last_error()));
}

}  // namespace

PendingFile::PendingFile(const fs::path& path) : path_(path), target_(path) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::is_directory(old) || path.filename().empty()) {
    throw InvalidArgument(printable(path.string()) + ": it is a folder, not a file");
  }
  if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) throw_write_error<InvalidArgument>(path);
  if (fs::exists(old) && !fs::is_regular_file(old)) return;
  for (; fs::is_symlink(target_, ignored);
       target_ = target_.parent_path() / fs::read_symlink(target_)) {
    // Such as /dev/stdout: the shell has opened it, and others write at its position too.
    if (fs::equivalent(target_.parent_path(), descriptors, ignored)) {
      descriptor_ = fcntl(std::stoi(target_.filename()), F_DUPFD_CLOEXEC, 0);
      if (descriptor_ < 0) throw_write_error<Error>(path);
      return;
    }
  }
  if (access((target_.parent_path() / ".").c_str(), W_OK) != 0)
    throw_write_error<InvalidArgument>(path);
  temporary_ = target_.parent_path() / fmt::format(".tarn-{:08x}.tmp", std::random_device()());
}

PendingFile::~PendingFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  if (has_name_) unlink(temporary_.c_str());
}

int PendingFile::descriptor() {
  if (descriptor_ >= 0) return descriptor_;
  struct stat old{};
  const bool replaces = !temporary_.empty() && stat(target_.c_str(), &old) == 0;
  // A file that was private stays so, also while it is being written.
  const mode_t mode = replaces ? 0600 : 0666;
  if (temporary_.empty()) {
    descriptor_ = open(target_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // A file without a name is gone with the process, however that ends. NFS and FAT have none.
    if (access(descriptors, F_OK) == 0)
      descriptor_ =
          open((target_.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    has_name_ = descriptor_ < 0;
    if (has_name_)
      descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) throw_write_error<Error>(path_);
  if (replaces) {
    // Only root may give a file away, but any member of its group may keep that.
    const bool kept_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                            fchown(descriptor_, geteuid(), old.st_gid) == 0;
    const mode_t as_for_others = (old.st_mode & 0707) | (old.st_mode & 07) << 3;
    fchmod(descriptor_, kept_group ? old.st_mode : as_for_others);
  }
  return descriptor_;
}

void PendingFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_write_error<Error>(path_);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void PendingFile::commit() {
  if (temporary_.empty()) return;
  if (fsync(descriptor()) != 0) throw_write_error<Error>(path_);
  // A link cannot replace a file, so it has the temporary name for a moment.
  has_name_ = has_name_ || linkat(AT_FDCWD, fmt::format("{}/{}", descriptors, descriptor_).c_str(),
                                  AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!has_name_ || std::rename(temporary_.c_str(), target_.c_str()) != 0)
    throw_write_error<Error>(path_);
  has_name_ = false;
  temporary_.clear();
}

}  // namespace tarn
