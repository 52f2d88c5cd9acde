#include "core/src/files/file.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cerrno>

namespace tarn {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensor files are read as they lie");

std::ifstream open_to_read(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InvalidArgument("cannot open it: " + last_error());
  if (fs::is_directory(path)) throw InvalidArgument("it is a folder, not a file");
  return stream;
}

}  // namespace

std::string last_error() { return std::generic_category().message(errno); }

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

}  // namespace tarn
