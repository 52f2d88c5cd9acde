#pragma once

// Shared by the host and the device.

/// The axes of a strided copy, outermost first.
struct CopyAxes {
  static constexpr int most = 8;

  struct Axis {
    long long extent;
    long long x_stride;
    long long y_stride;
  };

  Axis axes[most];
  int count;
};

/// The side of the square that a block transposes at a time.
inline constexpr int transposed_side = 64;
inline constexpr int transposing_threads = 256;
