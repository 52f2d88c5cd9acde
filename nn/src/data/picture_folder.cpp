#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/src/files/file.hpp"
#include "core/src/files/pictures/picture.hpp"
#include "nn/src/data/augmentation.hpp"
#include "nn/src/fingerprint.hpp"

namespace tarn::nn {
namespace {

namespace fs = std::filesystem;

/// Those that Tarn cannot read count too: an error that names one is better than quietly less data.
bool is_picture(const fs::path& path) {
  static const std::set<std::string> extensions{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp",
                                                ".bmp", ".ppm",  ".pgm", ".tif",  ".tiff"};
  return extensions.contains(lower_case(path.extension().string())) ||
         (!path.has_extension() && kind_of(path) == FileKind::picture);
}

/// Sorted, since the file system's order differs from copy to copy.
struct Listing {
  std::vector<std::string> folders;
  std::vector<std::string> files;

  explicit Listing(const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
         entry.increment(error)) {
      std::string name = entry->path().filename();
      if (name.starts_with('.') || name == "__MACOSX") continue;
      std::error_code broken_link;
      (entry->is_directory(broken_link) ? folders : files).push_back(std::move(name));
    }
    if (error)
      throw InvalidArgument(
          fmt::format("{}: cannot list it: {}", printable(folder.string()), error.message()));
    std::ranges::sort(folders);
    std::ranges::sort(files);
  }
};

/// Visits each file under `root / folder`, by its path from the root. `above` are the folders on
/// the way, to which a link must not lead back.
void each_file(const fs::path& root, const fs::path& folder, std::vector<fs::path> above,
               const auto& visit) {
  std::error_code ignored;
  const fs::path place = fs::canonical(root / folder, ignored);
  if (std::ranges::count(above, place) > 0) return;
  above.push_back(place);
  const Listing listing(root / folder);
  for (const std::string& name : listing.files) visit((folder / name).string());
  for (const std::string& name : listing.folders) each_file(root, folder / name, above, visit);
}

}  // namespace

PictureFolder::PictureFolder(fs::path root, FolderOptions options)
    : root_(std::move(root)), options_(std::move(options)) {
  check(options_.picture);
  check(options_.augmentation);
  std::vector<std::string>& classes = options_.classes;
  const bool finds_classes = classes.empty();
  std::error_code ignored;
  const fs::path top = fs::canonical(root_, ignored);
  const Listing listing(root_);
  other_files_ = listing.files;
  for (const std::string& folder : listing.folders) {
    const std::string name = printable(folder);
    if (finds_classes) classes.push_back(name);
    const int64_t label = finds_classes ? std::ssize(classes) - 1
                                        : std::ranges::find(classes, name) - classes.begin();
    const std::size_t before = files_.size();
    each_file(root_, folder, {top}, [&](std::string path) {
      if (is_picture(root_ / path))
        files_.push_back({std::move(path), label});
      else
        other_files_.push_back(std::move(path));
    });
    const bool is_empty = files_.size() == before;
    in_file(root_ / folder, [&] {
      // Leaving it out would change the numbers of the classes after it.
      if (finds_classes && is_empty)
        throw InvalidArgument("this class has no pictures; add some, or remove its folder");
      if (label == std::ssize(classes) && !is_empty)
        throw InvalidArgument("the training set has no such class" + suggestion(name, classes));
    });
  }
  if (files_.empty()) {
    throw InvalidArgument(printable(root_.string()) +
                          ": it needs a folder of PNG, JPEG or WebP pictures for each class");
  }
  files_.shrink_to_fit();
}

Batch PictureFolder::sample(int64_t index, std::uint64_t seed) const {
  const fs::path path = path_of(index);
  const Tensor stored = read_pixels(path);
  const Tensor picture = in_file(path, [&] {
    const Tensor pixels = with_channels(stored, options_.channels);
    return framed(pixels,
                  random_framing(pixels.shape(), options_.picture, options_.augmentation, seed),
                  options_.picture);
  });
  return {{picture}, {Tensor::from<int64_t>({1}, {files_[index].label})}};
}

std::string PictureFolder::name_of(int64_t index) const {
  return printable(path_of(index).string());
}

std::string PictureFolder::fingerprint() const {
  Fingerprint names;
  for (const File& file : files_) names.add(file.name);
  return fmt::format("{} pictures whose names have the checksum {}", size(), names.text());
}

}  // namespace tarn::nn
