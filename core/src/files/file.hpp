#pragma once

#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

#include "core/src/files/kinds.hpp"
#include "core/src/text.hpp"
#include "tarn/files.hpp"

namespace tarn {

/// Runs `work`, and puts the file's name in front of any error from it.
template <class Work>
decltype(auto) in_file(const std::filesystem::path& path, Work&& work) {
  return at_place(printable(path.string()), std::forward<Work>(work));
}

/// Likewise for reading a file of that kind. If it is of another, the error says which.
template <class Work>
decltype(auto) in_file_of(FileKind kind, const std::filesystem::path& path, Work&& work) {
  return in_file(path, [&]() -> decltype(auto) {
    try {
      return std::forward<Work>(work)();
    } catch (const InvalidArgument&) {
      refuse_other_kind(kind, path);
      throw;
    }
  });
}

/// What `errno` says.
std::string last_error();

/// The whole of a file or a pipe.
std::string read_file(const std::filesystem::path& path,
                      int64_t most_bytes = std::numeric_limits<int64_t>::max());

void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Reads a binary file, and never allocates for more than the file holds.
class BinaryReader {
 public:
  explicit BinaryReader(const std::filesystem::path& path);

  int64_t position() const { return position_; }
  int64_t remaining() const { return size_ - position_; }
  void seek(int64_t position);

  /// `what` names the part for the message if the file is too short.
  std::string read(int64_t bytes, std::string_view what);
  Tensor read_tensor(const TensorType& type, std::string_view what);
  int64_t read_little_endian(int bytes, std::string_view what);

 private:
  void require(int64_t bytes, std::string_view what) const;
  void read_into(void* memory, int64_t bytes);

  std::ifstream stream_;
  int64_t size_ = 0;
  int64_t position_ = 0;
};

/// Writes the values in row-major order.
void write_values(PendingFile& file, const Tensor& tensor);

std::string little_endian(int64_t value, int bytes);

}  // namespace tarn
