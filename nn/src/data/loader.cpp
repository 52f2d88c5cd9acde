#include <fmt/format.h>
#include <omp.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <numeric>
#include <thread>

#include "core/src/threads.hpp"
#include "nn/src/data/draws.hpp"
#include "nn/src/tensor_lists.hpp"
#include "tarn/nn/data.hpp"

namespace tarn::nn {
namespace {

/// An epoch's samples in their order, and the seed of their random changes.
struct Epoch {
  Epoch(int64_t position, int64_t samples, const LoaderOptions& options)
      : number(position), order(samples) {
    Draws draws(Draws(options.seed).bits() + number);
    seed = draws.bits();
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = samples; options.shuffle && i > 1; --i)
      std::swap(order[i - 1], order[draws.below(i)]);
  }

  int64_t number;
  std::vector<int64_t> order;
  std::uint64_t seed;
};

/// A batch that threads fill together.
struct Job {
  std::shared_ptr<const Epoch> epoch;
  /// In the epoch's order.
  int64_t first;
  int64_t size;
  int64_t claimed = 0;
  int64_t done = 0;
  /// The inputs, and then the targets.
  Tensors tensors{};
  /// That of its earliest sample, so that it does not depend on the threads.
  std::exception_ptr error{};
  int64_t failed_row = 0;
};

void copy_row(const Tensor& sample, const Tensor& batch, int64_t row) {
  if (!sample.is_dense() || !sample.device().backend().is_host())
    return batch.slice(0, row, row + 1).copy_from(sample.to(Device()));
  const int64_t bytes = sample.shape().elements() * size_of(sample.dtype());
  if (bytes > 0)
    std::memcpy(static_cast<std::byte*>(batch.raw_data()) + row * bytes, sample.raw_data(), bytes);
}

}  // namespace

class DataLoader::Queue {
 public:
  explicit Queue(const DataLoader& loader)
      : dataset_(loader.dataset_),
        options_(loader.options_),
        per_epoch_(loader.batches_per_epoch()),
        next_position_(loader.position_),
        example_(dataset_->sample(0, 0)),
        like_(joined({example_.inputs, example_.targets})) {
    for (const Tensor& tensor : like_) {
      if (tensor.shape().rank() == 0 || tensor.shape()[0] != 1)
        throw InvalidArgument(
            "a sample is a batch of one, so its first axis has a length of 1, "
            "but it has the shape " +
            to_string(tensor.shape()));
    }
    const int count = options_.threads > 0 ? options_.threads : granted_threads();
    const int64_t batch =
        ceil_div(std::min(options_.batch, dataset_->size()), options_.ranks.count());
    share_ = ceil_div(batch, 2 * count);
    // Two batches, or as many as keep every thread busy.
    while (std::ssize(jobs_) < std::max<int64_t>(2, ceil_div(2 * count, batch))) add_job();
    for (int i = 0; i < count; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  Batch take() {
    std::unique_lock lock(mutex_);
    has_batch_.wait(lock, [&] { return jobs_.front().done == jobs_.front().size; });
    if (jobs_.front().error) std::rethrow_exception(jobs_.front().error);
    add_job();
    Tensors tensors = std::move(jobs_.front().tensors);
    jobs_.pop_front();
    lock.unlock();
    has_work_.notify_all();
    Tensors inputs = take_first(tensors, example_.inputs.size());
    return {std::move(inputs), std::move(tensors)};
  }

 private:
  void add_job() {
    const int64_t number = next_position_ / per_epoch_;
    const int64_t first = next_position_ % per_epoch_ * options_.batch;
    const Range own = options_.ranks.share_of(std::min(options_.batch, dataset_->size() - first));
    Job job{!jobs_.empty() && jobs_.back().epoch->number == number
                ? jobs_.back().epoch
                : std::make_shared<const Epoch>(number, dataset_->size(), options_),
            first + own.begin, own.end - own.begin};
    for (const Tensor& tensor : like_) {
      TensorType type{tensor.shape(), tensor.dtype()};
      type.shape[0] = job.size;
      job.tensors.emplace_back(type, Device());
    }
    jobs_.push_back(std::move(job));
    ++next_position_;
  }

  void work(const std::stop_token& stop) {
    // The loader's threads fill the cores, so none may start a team of its own.
    omp_set_num_threads(1);
    std::unique_lock lock(mutex_);
    const auto open_job = [&] {
      return std::ranges::find_if(jobs_, [](const Job& job) { return job.claimed < job.size; });
    };
    while (has_work_.wait(lock, stop, [&] { return open_job() != jobs_.end(); }) &&
           !stop.stop_requested()) {
      Job& job = *open_job();
      const int64_t first = job.claimed;
      const int64_t end = job.claimed = std::min(first + share_, job.size);
      lock.unlock();
      std::exception_ptr error;
      try {
        for (int64_t row = first; row < end && !stop.stop_requested(); ++row) fill(job, row);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (error && (!job.error || first < job.failed_row))
        std::tie(job.error, job.failed_row) = std::pair(error, first);
      job.done += end - first;
      if (job.done == job.size) has_batch_.notify_one();
    }
  }

  void fill(const Job& job, int64_t row) const {
    const int64_t index = job.epoch->order[job.first + row];
    const Batch sample = dataset_->sample(index, scramble(job.epoch->seed + index));
    const Tensors tensors = joined({sample.inputs, sample.targets});
    if (tensors.size() != like_.size())
      throw InvalidArgument(dataset_->name_of(index) + ": it has another number of tensors");
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].shape() != like_[i].shape() || tensors[i].dtype() != like_[i].dtype()) {
        throw InvalidArgument(
            fmt::format("{}: it gives {}, but {} gives {}; resize and crop all samples to one size",
                        dataset_->name_of(index), to_string(tensors[i].type()),
                        dataset_->name_of(0), to_string(like_[i].type())));
      }
      copy_row(tensors[i], job.tensors[i], row);
    }
  }

  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  int64_t per_epoch_;
  int64_t next_position_;
  Batch example_;
  Tensors like_;
  /// The rows that a thread takes at a time.
  int64_t share_;

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable has_batch_;
  std::deque<Job> jobs_;
  /// Last, so that they end first.
  std::vector<std::jthread> threads_;
};

DataLoader::DataLoader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  if (dataset_ == nullptr || dataset_->size() < 1) throw InvalidArgument("the data has no samples");
  if (options.batch < 1) throw InvalidArgument("a batch needs at least one sample");
  if (batches_per_epoch() == 0) {
    throw InvalidArgument(fmt::format("with drop_last, {} samples make no batch of {}",
                                      dataset_->size(), options.batch));
  }
}

DataLoader::DataLoader(DataLoader&&) noexcept = default;
DataLoader& DataLoader::operator=(DataLoader&&) noexcept = default;
DataLoader::~DataLoader() = default;

int64_t DataLoader::batches_per_epoch() const {
  if (dataset_ == nullptr) throw InvalidArgument("this loader was moved from");
  return (options_.drop_last ? floor_div : ceil_div)(dataset_->size(), options_.batch);
}

Batch DataLoader::next() try {
  if (queue_ == nullptr) queue_ = std::make_unique<Queue>(*this);
  Batch batch = queue_->take();
  ++position_;
  return batch;
} catch (...) {
  // The next call tries the same batch afresh, since a file may have been repaired.
  queue_.reset();
  throw;
}

void DataLoader::seek(int64_t position) {
  if (position < 0) throw InvalidArgument("a position in the data cannot be negative");
  if (position != position_) queue_.reset();
  position_ = position;
}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = {};
  if (loader_->position() % loader_->batches_per_epoch() == 0)
    loader_ = nullptr;
  else
    batch_ = loader_->next();
  return *this;
}

}  // namespace tarn::nn
