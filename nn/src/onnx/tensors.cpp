#include "nn/src/onnx/tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/src/files/mapped_file.hpp"

namespace tarn::nn::onnx {
namespace {

namespace fs = std::filesystem;

enum TensorProto : std::uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  raw_data = 9,
  double_data = 10,
  external_data = 13,
  data_location = 14
};

constexpr std::size_t most_axes = 32;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// A link may lead into the folder that the model's own file really is in. A Hugging Face cache has
/// links for both, which lead into one folder.
fs::path located(std::string_view location, const fs::path& model) {
  const fs::path relative(location);
  if (location.empty() || location.find('\0') != std::string_view::npos || relative.is_absolute() ||
      *relative.lexically_normal().begin() == "..")
    throw InvalidArgument("external data must have a relative path within the model's folder");
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  if (error) throw InvalidArgument("cannot open this external data: " + error.message());
  if (!is_within(file, fs::canonical(folder)) &&
      file.parent_path() != fs::canonical(model).parent_path())
    throw InvalidArgument("a link leads this external data out of the model's folder");
  if (!fs::is_regular_file(file)) throw InvalidArgument("this external data is no plain file");
  return file;
}

int64_t number_in(std::string_view text) {
  int64_t number = -1;
  if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < 0)
    throw InvalidArgument(in_quotes(text) + " is no offset or length");
  return number;
}

void require_bytes(int64_t bytes, const TensorType& type) {
  if (bytes != type.bytes())
    throw InvalidArgument(fmt::format("{} takes {} bytes, but the file gives {}", to_string(type),
                                      type.bytes(), bytes));
}

Tensor from_numbers(const Message& message, const TensorType& type) {
  if (type.dtype == DType::f32) return Tensor::from(type.shape, message.reals<float>(float_data));
  if (type.dtype == DType::f64) return Tensor::from(type.shape, message.reals<double>(double_data));
  const Shape integers =
      message.integers(type.dtype == DType::i64 ? int64_data : int32_data, type.shape.elements());
  if (!is_floating(type.dtype)) return Tensor::from<int64_t>(type.shape, integers).to(type.dtype);
  std::vector<std::uint16_t> bits(integers.begin(), integers.end());
  require_bytes(2 * std::ssize(bits), type);
  return Tensor::borrow(bits.data(), type).clone();
}

}  // namespace

DType dtype_numbered(int64_t number) {
  static const std::map<int64_t, DType> ours{
      {1, DType::f32},     {2, DType::u8},   {3, DType::i8},   {6, DType::i32},  {7, DType::i64},
      {9, DType::boolean}, {10, DType::f16}, {11, DType::f64}, {16, DType::bf16}};
  static const std::map<int64_t, std::string> others{
      {4, "u16"}, {5, "i16"}, {8, "text"}, {12, "u32"}, {13, "u64"}};
  if (ours.contains(number)) return ours.at(number);
  if (number < 1) throw InvalidArgument("a tensor has no type");
  throw Unsupported("tensors cannot hold " + (others.contains(number)
                                                  ? others.at(number)
                                                  : fmt::format("ONNX's type {}", number)));
}

Files::Files(fs::path path)
    : path_(std::move(path)),
      reader_(path_),
      mapping_(map_file(path_)),
      bytes_(static_cast<const char*>(mapping_.raw_data()), mapping_.shape()[0]) {}

Tensor Files::tensor(const Message& message) {
  const DType dtype = dtype_numbered(message.integer(data_type).value_or(0));
  // A file may hold any byte for true.
  const TensorType type{message.integers(dims, most_axes),
                        dtype == DType::boolean ? DType::u8 : dtype};
  if (message.integer(data_location) == 1) return external(message, type).to(dtype);
  const std::optional<std::string_view> raw = message.bytes(raw_data);
  if (!raw) return from_numbers(message, type).to(dtype);
  require_bytes(std::ssize(*raw), type);
  reader_.seek(raw->data() - bytes_.data());
  return reader_.read_tensor(type, "a tensor").to(dtype);
}

Tensor Files::external(const Message& message, const TensorType& type) {
  const std::string_view location = message.entry(external_data, "location").value_or("");
  return at_place(in_quotes(location), [&] {
    const fs::path path = located(location, path_);
    if (!externals_.contains(path))
      externals_.emplace(path,
                         External{BinaryReader(path), static_cast<int64_t>(fs::file_size(path))});
    External& file = externals_.at(path);
    if (const auto length = message.entry(external_data, "length"))
      require_bytes(number_in(*length), type);
    const int64_t offset = number_in(message.entry(external_data, "offset").value_or("0"));
    Tensor& tensor = file.tensors[{offset, type}];
    if (tensor.defined()) return tensor;
    file.reader.seek(offset);
    tensor = file.reader.read_tensor(type, "a tensor");
    file.unread -= type.bytes();
    if (file.unread < 0) throw InvalidArgument("the tensors in it overlap");
    return tensor;
  });
}

}  // namespace tarn::nn::onnx
