#pragma once

// Data for training, and a loader that prepares batches of it ahead of the device.

#include <concepts>
#include <iterator>

#include "tarn/nn/batch.hpp"
#include "tarn/nn/config.hpp"
#include "tarn/nn/picture_settings.hpp"
#include "tarn/ranks.hpp"

namespace tarn::nn {

/// A .npy file, or a plain or gzipped IDX file. It may be mapped, so must not change while in use.
Tensor load_array(const std::filesystem::path& path);

/// Random changes to each picture. The defaults make none.
struct Augmentation {
  /// "centre"; "random", from anywhere in the padded picture; or "resized", which is torchvision's
  /// RandomResizedCrop.
  std::string crop = "centre";
  int64_t padding = 0;
  std::vector<double> scale{0.08, 1};
  std::vector<double> ratio{3.0 / 4, 4.0 / 3};
  double horizontal_flip = 0;
  double vertical_flip = 0;

  static std::string type() { return "Augmentation"; }
  Fields fields();
  TARN_SETTINGS(Augmentation)
};

/// Numbered samples, which several threads ask for at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// A batch of one, on the host. Any random choice must follow from `seed` alone.
  virtual Batch sample(int64_t index, std::uint64_t seed) const = 0;
  /// For messages.
  virtual std::string name_of(int64_t index) const { return "sample " + std::to_string(index); }
  /// Text that tells this data from other data, for a checkpoint's notes.
  virtual std::string fingerprint() const { return std::to_string(size()) + " samples"; }
};

struct ArrayOptions {
  /// If set, the first input holds pictures, in u8 or in 0..1, and is prepared so.
  std::optional<PictureSettings> picture{};
  /// For a first input `[N, C, H, W]`. Any other array of that height and width, such as a label
  /// for each pixel, is cropped and flipped with it.
  Augmentation augmentation{};
  /// What such labels are where the picture is padded.
  int64_t padding_label = 0;
};

/// Tensors whose first axis counts the samples.
class Arrays final : public Dataset {
 public:
  Arrays(Tensors inputs, Tensors targets, ArrayOptions options = {});
  Arrays(const Tensor& x, const Tensor& targets, ArrayOptions options = {})
      : Arrays(Tensors{x}, Tensors{targets}, std::move(options)) {}

  int64_t size() const override { return all_.size(); }
  Batch sample(int64_t index, std::uint64_t seed) const override;
  std::string fingerprint() const override;

 private:
  Batch all_;
  ArrayOptions options_;
  bool reframes_;
};

struct FolderOptions {
  /// It must bring all the pictures to one size.
  PictureSettings picture{};
  Augmentation augmentation{};
  int64_t channels = 3;
  /// By number. Give a validation set those of the training set, of which it may lack some.
  std::vector<std::string> classes{};
};

/// A folder with a folder of PNG, JPEG or WebP pictures for each class, at any depth. Classes are
/// numbered in the order of their names. Hidden files, and files that are no pictures, are left
/// out.
class PictureFolder final : public Dataset {
 public:
  explicit PictureFolder(std::filesystem::path root, FolderOptions options = {});

  const std::vector<std::string>& classes() const { return options_.classes; }
  /// The files that were left out and are not hidden, by their paths from the root.
  const std::vector<std::string>& other_files() const { return other_files_; }
  std::filesystem::path path_of(int64_t index) const { return root_ / files_.at(index).name; }
  void set_channels(int64_t channels) { options_.channels = channels; }

  int64_t size() const override { return std::ssize(files_); }
  Batch sample(int64_t index, std::uint64_t seed) const override;
  std::string name_of(int64_t index) const override;
  std::string fingerprint() const override;

 private:
  struct File {
    /// From the root.
    std::string name;
    int64_t label;
  };

  std::filesystem::path root_;
  FolderOptions options_;
  std::vector<File> files_;
  std::vector<std::string> other_files_;
};

struct LoaderOptions {
  int64_t batch = 32;
  bool shuffle = true;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  std::uint64_t seed = 0;
  /// 0 is one for each core.
  int threads = 0;
  /// `batch` counts the samples of all these ranks, and the loader gives this rank's share.
  Ranks ranks{};
};

/// Batches on the host, epoch after epoch, which threads prepare a few ahead. Each depends only on
/// the seed and its position.
class DataLoader {
 public:
  explicit DataLoader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options = {});
  template <std::derived_from<Dataset> D>
  explicit DataLoader(D dataset, const LoaderOptions& options = {})
      : DataLoader(std::make_shared<const D>(std::move(dataset)), options) {}
  DataLoader(DataLoader&&) noexcept;
  DataLoader& operator=(DataLoader&&) noexcept;
  ~DataLoader();

  const Dataset& dataset() const { return *dataset_; }
  int64_t batches_per_epoch() const;

  Batch next();
  /// How many batches came before the next one, in all epochs.
  int64_t position() const { return position_; }
  void seek(int64_t position);

  /// A range-for goes through the rest of the current epoch.
  class Iterator {
   public:
    explicit Iterator(DataLoader& loader) : loader_(&loader), batch_(loader.next()) {}

    const Batch& operator*() const { return batch_; }
    Iterator& operator++();
    bool operator==(std::default_sentinel_t) const { return loader_ == nullptr; }

   private:
    DataLoader* loader_;
    Batch batch_;
  };
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  class Queue;

  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  int64_t position_ = 0;
  /// Null until a batch is asked for.
  std::unique_ptr<Queue> queue_;
};

}  // namespace tarn::nn
