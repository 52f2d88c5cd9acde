#pragma once

// What ranks need of the libraries that move their data. The backends supply it.

#include <memory>

#include "tarn/ranks.hpp"

namespace tarn {

/// Adds up a device's memory over all ranks.
class Link {
 public:
  virtual ~Link() = default;

  /// In place, in f32 or f64. Like a kernel, it is queued on the stream and can be recorded.
  virtual void sum(void* values, int64_t count, DType dtype, Stream stream) = 0;
  /// A function that tells any thread whether the work queued on the stream so far has finished.
  virtual std::function<bool()> mark(Stream /*stream*/) {
    return [] { return true; };
  }
};

/// A backend whose memory is not the host's derives from this too, if it can serve several ranks.
class Linkable {
 public:
  virtual ~Linkable() = default;

  /// All ranks call it together.
  virtual std::unique_ptr<Link> link(const Ranks& ranks) = 0;
};

/// Joins the ranks' hosts. Its sums never pair up with its other calls.
class Transport : public Link {
 public:
  virtual int rank() const = 0;
  virtual int count() const = 0;
  /// Puts each rank's bytes into `all`, in the order of the ranks.
  virtual void gather(const void* own, void* all, int bytes) = 0;
  virtual void broadcast(void* data, int64_t bytes, int from_rank) = 0;
  /// False once it has been finished, which a program that uses the library itself may do.
  virtual bool is_open() const = 0;
  virtual void finish() = 0;
};

// Defined in backends/.

/// Whether a launcher started this process as one of several.
bool is_one_of_several();
/// Throws Unsupported unless it reaches all the processes that the launcher started.
std::unique_ptr<Transport> open_transport();

}  // namespace tarn
