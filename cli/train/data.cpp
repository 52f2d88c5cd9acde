#include "cli/train/data.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <tarn/nn/summary.hpp>

#include "cli/exit_status.hpp"
#include "cli/run_files.hpp"
#include "cli/train/dry_run.hpp"
#include "cli/train/labels.hpp"
#include "core/src/files/file.hpp"
#include "nn/src/fingerprint.hpp"
#include "nn/src/tensor_lists.hpp"

namespace tarn::cli {
namespace {

namespace fs = std::filesystem;

nn::Augmentation augmentation_for(const DataUse& use) {
  return use.is_training ? use.recipe.augmentation : nn::Augmentation();
}

/// The file's settings, which are completed if pictures would not all come out in one size.
nn::PictureSettings of_one_size(const nn::ModelFile& file) {
  nn::PictureSettings picture = file.picture;
  if (!picture.crop.empty() || picture.resize.size() == 2) return picture;
  if (picture.resize.size() == 1)
    picture.crop = picture.resize;
  else if (file.input_shape && file.input_shape->rank() == 4)
    picture.resize = {(*file.input_shape)[2], (*file.input_shape)[3]};
  return picture;
}

std::vector<std::string> all_in_order(std::string_view option,
                                      const std::vector<std::string>& given,
                                      const std::vector<std::string>& names) {
  std::vector<std::string> paths = in_order(option, given, names);
  if (const auto gap = std::ranges::find(paths, ""); gap != paths.end())
    throw InvalidArgument(
        fmt::format("{} needs {} too", in_quotes(names.at(gap - paths.begin())), option));
  return paths;
}

Tensor with_channels_first(const Tensor& array) {
  if (array.shape().rank() < 3) return array;
  std::vector<int> order(array.shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return array.permute(order);
}

/// Whether the model takes the samples only with an axis for one channel, which MNIST's lack.
bool lacks_channel_axis(const nn::Module& model, Shape shape) {
  if (shape.rank() < 2) return false;
  shape[0] = 2;
  if (nn::summarize(model, shape).error.empty()) return false;
  shape.insert(shape.begin() + 1, 1);
  return nn::summarize(model, shape).error.empty();
}

/// Arrays are mapped, so a file that is written anew while in use would end the process
/// unexplained.
void explain_bus_errors() {
  std::signal(SIGBUS, [](int) {
    constexpr std::string_view message =
        "tarn: bus error; a file of data may have been overwritten or become unreadable\n";
    std::ignore = write(STDERR_FILENO, message.data(), message.size());
    std::_Exit(failure);
  });
}

}  // namespace

Data::Data(const DataPaths& paths, const DataUse& use) : ranks_(use.ranks) {
  std::error_code ignored;
  const auto samples =
      fs::is_directory(paths.data[0], ignored) ? read_folder(paths, use) : read_arrays(paths, use);
  nn::LoaderOptions options = use.recipe.loader_options();
  options.shuffle &= use.is_training;
  options.drop_last &= use.is_training;
  options.threads = use.threads;
  options.ranks = use.ranks;
  in_file(paths.data[0], [&] { loader_ = std::make_unique<nn::DataLoader>(samples, options); });

  const int64_t full = std::min(options.batch, samples->size());
  const DryRun types = dry_run(*samples, full, use, true);
  input_types_ = types.inputs;
  if (!classes_.empty()) {
    const int64_t count = in_file(paths.data[0], [&] {
      return check_classes(std::ssize(classes_), types.outputs[0].shape, use.recipe.loss);
    });
    if (count > std::ssize(classes_))
      remarks_.push_back(fmt::format("The model has outputs for {} classes.", count));
  }
  // Batch norm, for one, cannot train on a single sample.
  if (const int64_t last = samples->size() % full; last > 0 && !options.drop_last)
    at_place(fmt::format("the last batch{} has a size of {}",
                         use.is_training ? ", which --drop-last leaves out," : "", last),
             [&] { dry_run(*samples, last, use, true); });
}

std::shared_ptr<const nn::Dataset> Data::read_folder(const DataPaths& paths, const DataUse& use) {
  if (paths.data.size() > 1 || !paths.labels.empty())
    throw InvalidArgument(printable(paths.data[0]) +
                          ": a folder's labels are the names of the folders in it, so it takes no "
                          "labels and no other data");
  nn::ModelFile sized = use.file;
  sized.picture = of_one_size(use.file);
  auto folder = std::make_shared<nn::PictureFolder>(
      paths.data[0], nn::FolderOptions{sized.picture, augmentation_for(use), 3, use.classes});
  const Shape shape = sized.load_picture(folder->path_of(0)).shape();
  folder->set_channels(shape[1]);

  classes_ = folder->classes();
  std::vector<std::string> numbered;
  numbered.reserve(classes_.size());
  for (const std::string& name : classes_)
    numbered.push_back(fmt::format("{} {}", numbered.size(), name));
  remarks_.push_back(fmt::format("Classes: {}", fmt::join(numbered, ", ")));
  if (const auto& others = folder->other_files(); !others.empty()) {
    remarks_.push_back(
        fmt::format("Left out, as no picture of a class: {}{}", printable(others[0]),
                    others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : ""));
  }
  if (sized.picture != use.file.picture) {
    remarks_.push_back(fmt::format(
        R"(Pictures are brought to one size. For `tarn run` to do the same, give the model file's )"
        R"("picture" the key "{0}": [{1}, {2}], or pass --{0} {1},{2}.)",
        sized.picture.crop.empty() ? "resize" : "crop", shape[2], shape[3]));
  }
  return folder;
}

std::shared_ptr<const nn::Dataset> Data::read_arrays(const DataPaths& paths, const DataUse& use) {
  const nn::Module& model = *use.file.model;
  const auto data_paths = all_in_order("--data", paths.data, model.input_names());
  const auto label_paths = all_in_order("--labels", paths.labels, model.output_names());
  const bool is_nhwc = use.options.axes == "nhwc";
  explain_bus_errors();
  Tensors inputs, targets;
  for (const std::string& path : data_paths)
    inputs.push_back(is_nhwc ? with_channels_first(nn::load_array(path)) : nn::load_array(path));
  if (label_paths.empty())
    throw InvalidArgument(printable(data_paths[0]) + ": an array needs a file of labels");
  for (const std::string& path : label_paths) {
    const Tensor labels = nn::load_array(path);
    const bool has_channels = is_nhwc && labels.shape().rank() == inputs[0].shape().rank();
    targets.push_back(has_channels ? with_channels_first(labels) : labels);
  }

  Tensor& first = inputs[0];
  const nn::PictureSettings& picture = use.file.picture;
  nn::ArrayOptions options{.augmentation = augmentation_for(use)};
  const bool is_idx = kind_of(data_paths[0]) != FileKind::npy;
  if (first.dtype() == DType::u8 && picture != nn::PictureSettings()) {
    if (picture.arrays || is_idx) {
      options.picture = picture;
    } else if (first.shape().rank() == 3 || first.shape().rank() == 4) {
      throw InvalidArgument(
          printable(data_paths[0]) +
          R"(: this array of u8 may hold pictures. To prepare them as the model file's "picture" )"
          R"(says, add "arrays": true to that object. To use the values as they are, remove the )"
          R"(object, or store them in another type)");
    }
  }
  if (const auto* loss = std::get_if<nn::CrossEntropy>(&use.recipe.loss))
    options.padding_label = loss->ignore_index;
  const bool is_framed = options.picture || use.recipe.augmentation != nn::Augmentation();
  if (is_framed ? first.shape().rank() == 3
                : inputs.size() == 1 && lacks_channel_axis(model, first.shape()))
    first = first.unsqueeze(1);

  const auto arrays = [&] {
    return at_place(printable(fmt::format("{} and {}", fmt::join(data_paths, ", "),
                                          fmt::join(label_paths, ", "))),
                    [&] { return std::make_shared<const nn::Arrays>(inputs, targets, options); });
  };
  const auto as_stored = arrays();
  if (as_stored->size() == 0) return as_stored;
  const auto outputs =
      dry_run(*as_stored, std::min(use.recipe.batch, as_stored->size()), use, false).outputs;
  for (std::size_t i = 0; i < std::min(targets.size(), outputs.size()); ++i) {
    targets[i] = in_file(label_paths[i], [&] {
      return checked_labels(targets[i], outputs[i].shape, use.recipe.loss);
    });
  }
  arrays_ = nn::joined({inputs, targets});
  return arrays();
}

std::string Data::checksum() const { return nn::Fingerprint::of_all(arrays_, ranks_); }

nn::Batch Data::next(const Device& device) {
  nn::Batch batch = loader().next();
  for (std::size_t i = 0; i < batch.inputs.size(); ++i)
    batch.inputs[i] = batch.inputs[i].to(device).to(input_types_[i]);
  for (Tensor& target : batch.targets) target = target.to(device);
  return batch;
}

}  // namespace tarn::cli
