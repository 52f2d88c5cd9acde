#pragma once

#include <doctest/doctest.h>

#include <array>
#include <filesystem>
#include <ostream>
#include <tarn/conformance.hpp>
#include <tarn/plan.hpp>

namespace tarn::testing {

inline constexpr std::array formats{MemoryFormat::channels_first, MemoryFormat::channels_last};

/// The simplest loss.
inline Tensor total(const Tensors& outputs, const Tensors& /*targets*/) { return outputs[0].sum(); }

/// The device that TARN_TEST_DEVICE names, or "cpu". If it is not available, no test runs and
/// ctest reports a skip.
const Device& device();

/// `defaults`, changed by TARN_TEST_SEED, TARN_TEST_CASES, TARN_TEST_THREADS and
/// TARN_TEST_ELEMENTS.
conformance::Sweep sweep(conformance::Sweep defaults = {});

/// Prints the report, and fails the test unless it is ok.
void expect_ok(const conformance::Report& report);

/// The same, and a device that promises to run everything must have declined nothing.
void expect_complete(const conformance::Report& report);

/// Unless `can_run`, has ctest report the suite as skipped, and returns true.
bool skip_suite_unless(bool can_run, std::string_view reason);

/// Whether the device runs `op`. If not, this prints a skip with the reason.
bool accepts(const Op& op);

/// The largest difference between two tensors of one shape, on any devices. NaN equals NaN.
double distance(const Tensor& a, const Tensor& b);

/// The message of the `Kind` that `work` must throw.
template <class Kind = InvalidArgument>
std::string message_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// Fails the test unless `text` has each of `parts`.
void expect_mentions(const std::string& text, std::initializer_list<std::string_view> parts);

std::string contents(const std::filesystem::path& path);

/// A new folder that is removed at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;
  int64_t file_count() const;

 private:
  std::filesystem::path path_;
};

/// How often this thread has called operator new.
int64_t heap_allocations();

}  // namespace tarn::testing
