#include "cli/run_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tarn/nn/layers.hpp>
#include <tarn/nn/pool_module.hpp>

#include "core/src/files/file.hpp"

namespace tarn::cli {
namespace {

namespace fs = std::filesystem;

std::string extension(const fs::path& path) { return lower_case(path.extension().string()); }

bool names_picture(const fs::path& path) {
  const std::string end = extension(path);
  return end == ".png" || end == ".jpg" || end == ".jpeg";
}

bool holds_picture(const fs::path& path) {
  if (kind_of(path) == FileKind::picture) return true;
  return in_file_of(FileKind::npy, path, [&] {
    BinaryReader file(path);
    const std::string start = file.read(std::min<int64_t>(file.remaining(), 4), "its start");
    if (start != "\x93NUM" && !start.starts_with("PK"))
      throw InvalidArgument("it is not a .npy file, or a PNG, JPEG or WebP picture");
    return false;
  });
}

/// Of the first layer that has spatial axes, or 0.
int spatial_rank(const nn::Module& module) {
  if (const auto* pool = dynamic_cast<const nn::PoolModule*>(&module)) return pool->rank();
  if (dynamic_cast<const nn::Conv2d*>(&module) != nullptr ||
      dynamic_cast<const nn::BatchNorm2d*>(&module) != nullptr)
    return 2;
  for (const nn::AnyModule& child : module.children()) {
    if (const int rank = spatial_rank(*child)) return rank;
  }
  return 0;
}

}  // namespace

RunFiles::RunFiles(const Options& options, const nn::ModelFile& model)
    : options_(options), model_(model) {
  std::vector<fs::path> taken;
  for (const std::string* path : {&options.output, &options.indices, &options.grad_input}) {
    if (path->empty()) continue;
    const PendingFile& file = outputs_.emplace_back(*path);
    in_file(*path, [&] {
      const bool may_be_picture = path == &options.output;
      if (!extension(*path).empty() && extension(*path) != ".npy" &&
          !(may_be_picture && names_picture(*path))) {
        throw InvalidArgument(may_be_picture ? "the output is written as .npy, .png or .jpg"
                                             : "this is written as .npy");
      }
      std::error_code ignored;
      const fs::path place = fs::weakly_canonical(fs::absolute(file.target()), ignored);
      if (fs::is_character_file(place, ignored)) return;
      if (std::ranges::count(taken, place) > 0)
        throw InvalidArgument("two outputs have this path; give each its own");
      if (fs::equivalent(place, options.model, ignored) ||
          fs::equivalent(place, options.weights, ignored))
        throw InvalidArgument(
            "this is the model or its weights; give the output a path of its own");
      taken.push_back(place);
    });
  }
}

std::vector<int> RunFiles::file_order(int rank) const {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (channel_axis_ && *channel_axis_ < rank) {
    const auto channels = order.begin() + *channel_axis_;
    std::rotate(channels, channels + 1, order.end());
  }
  return order;
}

Tensor RunFiles::read_input() {
  const bool is_picture = holds_picture(options_.input);
  const Tensor stored = is_picture ? model_.load_picture(options_.input) : load_npy(options_.input);
  // With one axis more than are pooled there are channels but no batch, and with none, neither.
  int spatial = spatial_rank(*model_.model);
  if (spatial == 0 && names_picture(options_.output)) spatial = 2;
  input_is_integer_ = !is_floating(stored.dtype());
  const int leading = stored.shape().rank() - spatial;
  if (options_.axes == "nhwc" && leading > 0) channel_axis_ = leading == 1 && spatial > 0 ? 0 : 1;
  return is_picture ? stored : from_file_order(stored);
}

Tensor RunFiles::read_array(const std::string& path) const {
  return from_file_order(load_npy(path));
}

Tensor RunFiles::from_file_order(const Tensor& stored) const {
  const std::vector<int> order = file_order(stored.shape().rank());
  std::vector<int> inverse(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int>(i);
  return stored.permute(inverse);
}

void RunFiles::write(const std::string& path, const Tensor& tensor) {
  PendingFile& file = *std::ranges::find(outputs_, fs::path(path), &PendingFile::path);
  if (!names_picture(path))
    return write_npy(file, tensor.permute(file_order(tensor.shape().rank())));
  // Whether white is 1, 255 or 65,535 is anyone's guess, and clamping would leave nothing else.
  if (input_is_integer_ &&
      std::ranges::any_of(tensor.to_vector(), [](float value) { return value > 1; })) {
    throw InvalidArgument(printable(options_.input) +
                          ": it holds integers, but pictures are written from values in 0..1; "
                          "divide it by 255, or write .npy");
  }
  write_picture(file, tensor);
}

void RunFiles::commit() {
  for (PendingFile& file : outputs_) file.commit();
}

}  // namespace tarn::cli
