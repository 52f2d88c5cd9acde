// The IDX format of MNIST: two zero bytes, a type, a rank, the extents and then the values, all
// big-endian. zlib reads it whether or not it is gzipped.

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/src/files/mapped_file.hpp"
#include "core/src/files/npy.hpp"
#include "tarn/nn/data.hpp"

namespace tarn::nn {
namespace {

namespace fs = std::filesystem;

/// Deflate packs at most this many bytes into one.
constexpr int64_t best_compression = 1032;

class IdxReader {
 public:
  explicit IdxReader(const fs::path& path)
      : path_(path),
        file_bytes_(BinaryReader(path).remaining()),
        file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (file_ == nullptr) throw InvalidArgument("cannot open it: " + last_error());
  }

  Tensor read() {
    std::array<std::uint8_t, 4> start{};
    if (read_some(start.data(), 4) < 4 || start[0] != 0 || start[1] != 0 || start[3] == 0)
      throw InvalidArgument("it is not a .npy file, or an IDX file that is plain or gzipped");
    const Tensor extents = values<std::int32_t>({start[3]});
    const std::vector<int64_t> lengths = extents.to_vector<int64_t>();
    const Shape shape(lengths.begin(), lengths.end());
    if (Tensor array = mapped(start[2], shape); array.defined()) return array;
    Tensor array = values_of_type(start[2], shape);
    // This also has zlib compare the checksum.
    if (read_some(start.data(), 1) > 0)
      throw InvalidArgument("bytes follow the array; the file is damaged");
    return array;
  }

 private:
  /// Undefined unless the file holds the values as a tensor does, which takes single bytes.
  Tensor mapped(int type, const Shape& shape) {
    if (gzdirect(file_.get()) != 1 || (type != 0x08 && type != 0x09)) return {};
    return map_array(path_, gztell(file_.get()), {shape, type == 0x08 ? DType::u8 : DType::i8});
  }

  Tensor values_of_type(int type, const Shape& shape) {
    switch (type) {
      case 0x08: return values<std::uint8_t>(shape);
      case 0x09: return values<std::int8_t>(shape);
      case 0x0b: return values<std::int16_t, std::int32_t>(shape);
      case 0x0c: return values<std::int32_t>(shape);
      case 0x0d: return values<float>(shape);
      case 0x0e: return values<double>(shape);
      default: throw InvalidArgument(fmt::format("the IDX type {:#04x} is unknown", type));
    }
  }

  template <class Stored, class Kept = Stored>
  Tensor values(const Shape& shape) {
    const int64_t count = shape.elements();
    const int64_t bytes = checked_mul(count, sizeof(Stored));
    const auto truncated = [&] {
      return InvalidArgument("the file is truncated or damaged: it is too short for the shape " +
                             to_string(shape));
    };
    if (bytes / (gzdirect(file_.get()) == 1 ? 1 : best_compression) > file_bytes_)
      throw truncated();
    Tensor array({shape, dtype_of<Kept>()}, Device());
    auto* raw = static_cast<std::uint8_t*>(array.raw_data());
    if (bytes > 0 && read_some(raw, bytes) < bytes) throw truncated();
    if constexpr (sizeof(Stored) > 1) {
      Kept* kept = array.data<Kept>();
      // From the end, since a value may become wider than it was stored.
      for (int64_t i = count; i-- > 0;) {
        std::array<std::uint8_t, sizeof(Stored)> little{};
        std::reverse_copy(raw + i * sizeof(Stored), raw + (i + 1) * sizeof(Stored), little.begin());
        kept[i] = std::bit_cast<Stored>(little);
      }
    }
    return array;
  }

  int64_t read_some(void* memory, int64_t bytes) {
    const std::size_t count = gzfread(memory, 1, bytes, file_.get());
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) throw Error("cannot read it: " + last_error());
    if (code == Z_MEM_ERROR) throw std::bad_alloc();
    if (code != Z_OK) throw InvalidArgument("the gzipped file is truncated or damaged");
    return static_cast<int64_t>(count);
  }

  fs::path path_;
  int64_t file_bytes_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

Tensor load_array(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (kind_of(path) != FileKind::unknown || extension == ".npy" || extension == ".npz")
    return map_npy(path);
  return in_file(path, [&] { return IdxReader(path).read(); });
}

}  // namespace tarn::nn
