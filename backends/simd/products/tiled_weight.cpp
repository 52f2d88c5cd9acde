#include "backends/simd/products/tiled_weight.hpp"

namespace tarn::simd {

TiledWeight::TiledWeight(const Layer& layer, int64_t side)
    : direct_(layer.products, layer.op.out_channels, layer.taps() * layer.op.in_channels),
      channels_(layer.op.in_channels),
      depth_(layer.op.axes[0].kernel),
      backward_(3, std::vector<float>(side + 2)) {
  // Three weights become their polynomial's values at the points and at infinity, each divided by
  // the product of that point's distances to the others.
  const auto points = side == 2 ? std::span<const float>(points_for_2) : points_for_4;
  for (const float point : points) {
    float distances = 1;
    for (const float other : points) distances *= other != point ? point - other : 1;
    forward_.push_back({1 / distances, point / distances, point * point / distances});
  }
  forward_.push_back({0, 0, 1});
  // The first point is 0, and the next two are opposites.
  backward_[0][0] = 1 / forward_[0][0];
  backward_[1][1] = 0.5F / forward_[1][1];
  backward_[1][2] = -backward_[1][1];
  backward_[2].back() = 1;
}

void TiledWeight::transform(const Matrix& matrix, const float* from, int64_t count,
                            std::pair<int64_t, int64_t> pitches, float* to) {
  const auto size = std::ssize(matrix[0]);
  const auto combine = [&](const std::vector<float>& factors, const float* first, int64_t pitch,
                           float* sums) {
    std::fill_n(sums, count, 0.0F);
    for (int64_t k = 0; k < size; ++k) {
      const float factor = factors[k];
      for (int64_t i = 0; i < count; ++i) sums[i] += factor * first[k * pitch + i];
    }
  };
  std::vector<float> half(size * count);
  for (const std::vector<float>& down : matrix) {
    for (int64_t column = 0; column < size; ++column)
      combine(down, from + column * pitches.first, size * pitches.first, &half[column * count]);
    for (const std::vector<float>& across : matrix)
      combine(across, half.data(), count, std::exchange(to, to + pitches.second));
  }
}

void TiledWeight::pack(const float* weight, int64_t panel, float* to) const {
  const int64_t each = channels_ * direct_.pitch_of(panel);
  std::vector<float> taps(9 * depth_ * each);
  direct_.pack(weight, 9 * depth_, panel, taps.data());
  for (int64_t z = 0; z < depth_; ++z)
    transform(forward_, &taps[z * 9 * each], each, {each, depth_ * each}, to + z * each);
}

std::vector<float> TiledWeight::unpacked(const float* tiled) const {
  const auto cells = std::ssize(forward_) * std::ssize(forward_);
  std::vector<float> all(direct_.bytes() / float_bytes);
  for (int64_t panel = 0; panel < direct_.count; ++panel) {
    const int64_t each = channels_ * direct_.pitch_of(panel);
    const int64_t start = direct_.start_of(panel);
    for (int64_t z = 0; z < depth_; ++z)
      transform(backward_, tiled + start / 9 * cells + z * each, each, {depth_ * each, each},
                &all[start + z * 9 * each]);
  }
  return all;
}

}  // namespace tarn::simd
