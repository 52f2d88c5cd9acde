#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdlib>
#include <iostream>

#include "support/testing.hpp"

namespace {

thread_local std::int64_t allocations = 0;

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

int64_t heap_allocations() { return allocations; }

}  // namespace tarn::testing

int main(int argc, char** argv) {
  try {
    tarn::testing::device();
  } catch (const tarn::Unsupported& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return TARN_SKIPPED;
  }
  return doctest::Context(argc, argv).run();
}
