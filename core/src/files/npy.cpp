#include "core/src/files/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/src/files/mapped_file.hpp"
#include "core/src/files/read_values.hpp"

namespace tarn {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy's own limit.
constexpr int most_axes = 64;

struct Header {
  std::string descr;
  bool fortran_order;
  Shape shape;
};

/// What follows `'key':` in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos)
    throw InvalidArgument(fmt::format("the .npy header has no '{}'", key));
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (text[0] != '(' || close == std::string_view::npos)
    throw InvalidArgument("the .npy header's shape is not a tuple");
  Shape shape;
  // Python 2 wrote an L after each number.
  for (std::size_t at = 1; (at = text.find_first_not_of(" ,L", at)) < close;) {
    const auto parsed =
        std::from_chars(text.data() + at, text.data() + close, shape.emplace_back());
    if (parsed.ec != std::errc{} || shape.rank() > most_axes) {
      throw InvalidArgument("the .npy header has the bad shape " +
                            in_quotes(text.substr(0, close + 1)));
    }
    at = parsed.ptr - text.data();
  }
  return shape;
}

Header read_header(BinaryReader& file) {
  const std::string start = file.read(std::min<int64_t>(file.remaining(), 8), "the header");
  if (start.starts_with("PK"))
    throw InvalidArgument("it is a zip archive such as .npz; save one array with numpy.save");
  if (start.size() < 8 || !start.starts_with(magic)) throw InvalidArgument("it is not a .npy file");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3)
    throw InvalidArgument(fmt::format(".npy version {} is unknown; 1 to 3 are read", version));

  const std::string text =
      file.read(file.read_little_endian(version == 1 ? 2 : 4, "the header"), "the header");
  const std::string_view descr = value_of(text, "descr");
  if (descr[0] == '[') throw InvalidArgument("it holds a structured array; save one field of it");
  const std::string_view order = value_of(text, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) {
    throw InvalidArgument("the .npy header's fortran_order is neither True nor False");
  }
  return {std::string(descr.substr(1, descr.find(descr[0], 1) - 1)), order[0] == 'T',
          parse_shape(value_of(text, "shape"))};
}

Tensor read_array(BinaryReader& file, std::string_view descr, const Shape& shape) {
  static const std::map<std::string_view, Tensor (*)(BinaryReader&, const Shape&, bool)> readers{
      {"f2", read_values<Float16>},
      {"f4", read_values<float>},
      {"f8", read_values<double>},
      {"b1", read_bools},
      {"u1", read_values<std::uint8_t>},
      {"u2", read_values<std::uint16_t, std::int32_t>},
      {"u4", read_values<std::uint32_t, int64_t>},
      {"u8", read_values<std::uint64_t, int64_t>},
      {"i1", read_values<std::int8_t>},
      {"i2", read_values<std::int16_t, std::int32_t>},
      {"i4", read_values<std::int32_t>},
      {"i8", read_values<int64_t>}};
  const auto reader = readers.find(descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
  if (reader == readers.end()) {
    throw InvalidArgument(fmt::format(
        "its type {} is not a float of 2, 4 or 8 bytes or an integer; convert it with astype",
        in_quotes(descr)));
  }
  return reader->second(file, shape, descr[0] == '>');
}

std::string descr_of(DType dtype) {
  const char* kind = is_floating(dtype)        ? "<f"
                     : dtype == DType::u8      ? "|u"
                     : dtype == DType::i8      ? "|i"
                     : dtype == DType::boolean ? "|b"
                                               : "<i";
  return kind + std::to_string(size_of(dtype));
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  return in_file_of(FileKind::npy, path, [&] {
    BinaryReader file(path);
    Header header = read_header(file);
    std::vector<int> order(header.shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (header.fortran_order) {
      std::ranges::reverse(header.shape);
      std::ranges::reverse(order);
    }
    const Tensor stored = read_array(file, header.descr, header.shape);
    if (file.remaining() > 0) {
      throw InvalidArgument(
          fmt::format("{} bytes follow the array; the file is damaged or holds several arrays",
                      file.remaining()));
    }
    return stored.permute(order).to(MemoryFormat::channels_first);
  });
}

Tensor map_npy(const std::filesystem::path& path) {
  const Tensor mapped = in_file_of(FileKind::npy, path, [&] {
    BinaryReader file(path);
    const Header header = read_header(file);
    using enum DType;
    for (const DType dtype : {f16, f32, f64, u8, i8, i32, i64}) {
      if (header.descr == descr_of(dtype) && !header.fortran_order)
        return map_array(path, file.position(), {header.shape, dtype});
    }
    return Tensor();
  });
  return mapped.defined() ? mapped : load_npy(path);
}

void write_npy(PendingFile& file, const Tensor& tensor) {
  const Tensor values = tensor.dtype() == DType::bf16 ? tensor.to(DType::f32) : tensor;
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   descr_of(values.dtype()), fmt::join(values.shape(), ", "),
                                   values.shape().rank() == 1 ? "," : "");
  // With the 10 bytes before it and the line end, the header fills a multiple of 64.
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  file.write(std::string(magic) + little_endian(1, 2) + little_endian(std::ssize(header), 2) +
             header);
  write_values(file, values);
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  PendingFile file(path);
  write_npy(file, tensor);
  file.commit();
}

}  // namespace tarn
