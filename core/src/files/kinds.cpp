#include "core/src/files/kinds.hpp"

#include <fmt/format.h>

#include <array>
#include <fstream>

#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn {
namespace {

struct Words {
  const char* name;
  const char* advice = "";
};

/// In the order of FileKind.
constexpr auto words = std::to_array<Words>(
    {{""},
     {"a JSON file"},
     {"a .npy file"},
     {"a picture"},
     {"a safetensors file"},
     {"a PyTorch file",
      "; Tarn reads weights that safetensors.torch.save_file wrote, arrays that numpy.save wrote, "
      "and models in JSON or ONNX"},
     {"an ONNX model", "; give it as the model, which then has its weights"},
     {"a Git LFS pointer", "; fetch the file with `git lfs pull`"}});

}  // namespace

FileKind kind_by_start(std::string_view start) {
  using namespace std::string_view_literals;
  using enum FileKind;
  const auto has = [&](std::size_t at, std::string_view text) {
    return at < start.size() && start.substr(at).starts_with(text);
  };
  // A header's length comes first in safetensors, and could look like any of the others.
  if (has(4, "\0\0\0\0{"sv)) return safetensors;
  if (has(0, "\x93NUMPY")) return npy;
  if (has(0, "\x89PNG") || has(0, "\xff\xd8") || (has(0, "RIFF") && has(8, "WEBP"))) return picture;
  if (has(0, "version https://git-lfs")) return lfs_pointer;
  // A zip archive round a pickle, or the older bare pickle of a magic number.
  if ((has(0, "PK") && start.find("/data.pkl") != std::string_view::npos) ||
      has(0, "\x80\x02\x8a\x0a"))
    return pytorch;
  // A protocol buffer whose first two fields are a version and the name of its producer.
  if (has(0, "\x08") && has(2, "\x12")) return onnx;
  return has(0, "{") ? json : unknown;
}

FileKind kind_of(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return FileKind::unknown;
  std::array<char, 512> start{};
  const auto count =
      std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  const FileKind kind = kind_by_start({start.data(), static_cast<std::size_t>(count)});
  if (kind != FileKind::unknown || count == 0) return kind;
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".pt" || extension == ".pth" || extension == ".ckpt") return FileKind::pytorch;
  return extension == ".onnx" ? FileKind::onnx : FileKind::unknown;
}

void refuse_other_kind(FileKind wanted, const std::filesystem::path& path) {
  const FileKind kind = kind_of(path);
  if (kind == wanted || kind == FileKind::unknown) return;
  const Words& found = words.at(static_cast<std::size_t>(kind));
  throw InvalidArgument(fmt::format("it is {}, not {}{}", found.name,
                                    words.at(static_cast<std::size_t>(wanted)).name, found.advice));
}

}  // namespace tarn
