#include "core/src/files/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <random>

namespace tarn {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensor files are read as they lie");

std::string last_error() { return std::generic_category().message(errno); }

std::ifstream open_to_read(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InvalidArgument("cannot open it: " + last_error());
  if (fs::is_directory(path)) throw InvalidArgument("it is a folder, not a file");
  return stream;
}

template <class Kind>
[[noreturn]] void throw_write_error(const fs::path& path) {
  throw Kind(fmt::format("{}: cannot write it: {}", printable(path.string()), last_error()));
}

}  // namespace

std::string read_file(const fs::path& path, int64_t most_bytes) {
  std::ifstream stream = open_to_read(path);
  std::string bytes;
  std::array<char, 65536> chunk{};
  while (stream.read(chunk.data(), chunk.size()).gcount() > 0) {
    bytes.append(chunk.data(), stream.gcount());
    if (std::ssize(bytes) > most_bytes) {
      throw InvalidArgument(fmt::format("it is larger than the limit of {} MiB", most_bytes >> 20));
    }
  }
  if (stream.bad()) throw Error("cannot read it: " + last_error());
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  PendingFile file(path);
  file.write(bytes);
  file.commit();
}

BinaryReader::BinaryReader(const fs::path& path) : stream_(open_to_read(path)) {
  size_ = stream_.seekg(0, std::ios::end).tellg();
  if (size_ < 0) throw InvalidArgument("it is a pipe; save it to a file first");
  stream_.seekg(0);
}

void BinaryReader::seek(int64_t position) {
  position_ = position;
  stream_.seekg(position);
}

void BinaryReader::require(int64_t bytes, std::string_view what) const {
  if (bytes < 0 || bytes > remaining()) {
    throw InvalidArgument(
        fmt::format("the file is truncated or damaged: {} needs {} bytes, but {} are left", what,
                    static_cast<std::uint64_t>(bytes), remaining()));
  }
}

void BinaryReader::read_into(void* memory, int64_t bytes) {
  if (!stream_.read(static_cast<char*>(memory), bytes))
    throw Error("cannot read it: " + last_error());
  position_ += bytes;
}

std::string BinaryReader::read(int64_t bytes, std::string_view what) {
  require(bytes, what);
  std::string text(bytes, '\0');
  read_into(text.data(), bytes);
  return text;
}

Tensor BinaryReader::read_tensor(const TensorType& type, std::string_view what) {
  require(type.bytes(), what);
  Tensor tensor(type, Device());
  read_into(tensor.raw_data(), type.bytes());
  return tensor;
}

int64_t BinaryReader::read_little_endian(int bytes, std::string_view what) {
  require(bytes, what);
  int64_t value = 0;
  read_into(&value, bytes);
  return value;
}

void write_values(PendingFile& file, const Tensor& tensor) {
  const Tensor on_host = tensor.device().backend().is_host() ? tensor : tensor.to(Device());
  const Tensor dense = on_host.to(MemoryFormat::channels_first);
  file.write(
      {static_cast<const char*>(dense.raw_data()), static_cast<std::size_t>(dense.type().bytes())});
}

std::string little_endian(int64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<std::size_t>(bytes)};
}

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
    if (fs::equivalent(target_.parent_path(), "/proc/self/fd", ignored)) {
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
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

int PendingFile::descriptor() {
  if (descriptor_ >= 0) return descriptor_;
  struct stat old{};
  const bool replaces = !temporary_.empty() && stat(target_.c_str(), &old) == 0;
  // A file that was private stays so, also while it is being written.
  descriptor_ = temporary_.empty()
                    ? open(target_.c_str(), O_WRONLY | O_CLOEXEC)
                    : open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           replaces ? 0600 : 0666);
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
  if (fsync(descriptor()) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    throw_write_error<Error>(path_);
  }
  temporary_.clear();
}

}  // namespace tarn
