#pragma once

#include <doctest/doctest.h>

#include <tarn/conformance.hpp>
#include <tarn/plan.hpp>

namespace tarn::testing {

/// The device that TARN_TEST_DEVICE names, or "cpu". If it is not available, no test runs and
/// ctest reports a skip.
const Device& device();

/// `defaults`, changed by TARN_TEST_SEED, TARN_TEST_CASES, TARN_TEST_THREADS and
/// TARN_TEST_ELEMENTS.
conformance::Sweep sweep(conformance::Sweep defaults = {});

/// Prints the report, and fails the test unless it is ok.
void expect_ok(const conformance::Report& report);

/// How often this thread has called operator new.
int64_t heap_allocations();

}  // namespace tarn::testing
