#pragma once

// The instruction sets that Highway compiles our kernels for.

// The portable target has one lane, and serves on every processor for runs shorter than a vector.
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | (HWY_ARCH_ARM_A64 ? HWY_NEON : 0) | HWY_SCALAR))
#endif
