#define DOCTEST_CONFIG_IMPLEMENT
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "support/testing.hpp"

namespace {

thread_local std::int64_t allocations = 0;
bool suite_skipped = false;

template <class Number>
void read_variable(const char* name, Number& value) {
  if (const char* text = std::getenv(name)) value = static_cast<Number>(std::stoll(text));
}

}  // namespace

// Not inlined, or GCC takes the pairing of new with free for a mistake.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

// LLVM's OpenMP runtime never frees what it allocates for a nested region.
extern "C" const char* __lsan_default_suppressions() { return "leak:libomp.so"; }

namespace tarn::testing {

const Device& device() {
  const char* name = std::getenv("TARN_TEST_DEVICE");
  static const Device chosen(name != nullptr ? name : "cpu");
  return chosen;
}

conformance::Sweep sweep(conformance::Sweep defaults) {
  read_variable("TARN_TEST_SEED", defaults.seed);
  read_variable("TARN_TEST_CASES", defaults.cases);
  read_variable("TARN_TEST_THREADS", defaults.threads);
  read_variable("TARN_TEST_ELEMENTS", defaults.most_elements);
  return defaults;
}

void expect_ok(const conformance::Report& report) {
  std::cout << report << std::flush;
  CHECK(report.ok());
}

void expect_complete(const conformance::Report& report) {
  expect_ok(report);
  if (device().name() != "simd" && device().name() != "onednn") CHECK(report.skipped.empty());
}

bool skip_suite_unless(bool can_run, std::string_view reason) {
  if (!can_run) std::cout << "skipped: " << reason << '\n';
  suite_skipped |= !can_run;
  return !can_run;
}

bool accepts(const Op& op) {
  const auto answer = device().try_plan(op);
  if (const auto* declined = std::get_if<Declined>(&answer))
    std::cout << "skipped " << to_string(op) << ": " << declined->reason << '\n';
  return std::holds_alternative<Plan>(answer);
}

double distance(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  const std::vector<double> first = a.to_vector<double>();
  const std::vector<double> second = b.to_vector<double>();
  double largest = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (std::isnan(first[i]) != std::isnan(second[i])) return INFINITY;
    if (first[i] != second[i]) largest = std::fmax(largest, std::abs(first[i] - second[i]));
  }
  return largest;
}

void expect_mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts)
    CHECK_MESSAGE(text.find(part) != std::string::npos, "no <", part, "> in: ", text);
}

std::string contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "tarn-test-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

std::filesystem::path TemporaryFolder::write(std::string_view name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

int64_t TemporaryFolder::file_count() const {
  return std::distance(std::filesystem::directory_iterator(path_), {});
}

int64_t heap_allocations() { return allocations; }

}  // namespace tarn::testing

int main(int argc, char** argv) {
  try {
    tarn::testing::device();
  } catch (const tarn::Unsupported& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return TARN_SKIPPED;
  }
  const int status = doctest::Context(argc, argv).run();
  return status == 0 && suite_skipped ? TARN_SKIPPED : status;
}
