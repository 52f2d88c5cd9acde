// Matrix products, and convolutions as matrix products of patches, in double precision.

#include "backends/reference/kernels.hpp"
#include "backends/reference/values.hpp"

namespace tarn::reference {
namespace {

using Eigen::MatrixXd;
using Pass = Convolution::Pass;

/// Where the columns of a matrix lie in a buffer.
struct Columns {
  int64_t first;
  int64_t count;
  int64_t length;
  int64_t from_row_to_row;
  int64_t from_column_to_column;

  MatrixXd read(const void* buffer, DType dtype) const {
    MatrixXd matrix(length, count);
    for (int64_t i = 0; i < count; ++i)
      matrix.col(i) =
          widened(buffer, dtype, length, {first + i * from_column_to_column, from_row_to_row});
    return matrix;
  }

  void write(const MatrixXd& matrix, void* buffer, DType dtype) const {
    for (int64_t i = 0; i < count; ++i)
      narrow(matrix.col(i).array(), buffer, dtype,
             {first + i * from_column_to_column, from_row_to_row});
  }
};

/// Not inlined, because Eigen's product takes long to compile.
[[gnu::noinline]] MatrixXd product(const MatrixXd& a, const MatrixXd& b) { return a * b; }

void multiply(const Matmul& op, const Buffers& buffers) {
  for (int64_t i = 0; i < op.batch; ++i) {
    const MatrixXd a = Columns{i * op.a.batch, op.inner, op.rows, op.a.row, op.a.column}.read(
        buffers.in[0], op.dtype);
    const MatrixXd b = Columns{i * op.b.batch, op.columns, op.inner, op.b.row, op.b.column}.read(
        buffers.in[1], op.dtype);
    Columns{i * op.rows * op.columns, op.columns, op.rows, op.columns, 1}.write(
        product(a, b), buffers.out[0], op.dtype);
  }
}

/// For each tap and then each output cell, the input cell that it reads, or -1 for padding.
std::vector<int64_t> sources_of(const Convolution& op) {
  std::vector<int64_t> all;
  const auto& [depth, height, width] = op.axes;
  for (int64_t tap = 0; tap < depth.kernel * height.kernel * width.kernel; ++tap) {
    for (int64_t output = 0; output < depth.output * height.output * width.output; ++output) {
      int64_t cell = 0;
      int64_t cells = 1;
      int64_t taps_left = tap;
      int64_t outputs_left = output;
      for (const Axis* axis : {&width, &height, &depth}) {
        const int64_t at = outputs_left % axis->output * axis->stride +
                           taps_left % axis->kernel * axis->dilation - axis->before;
        cell = cell >= 0 && at >= 0 && at < axis->input ? cell + at * cells : -1;
        cells *= axis->input;
        taps_left /= axis->kernel;
        outputs_left /= axis->output;
      }
      all.push_back(cell);
    }
  }
  return all;
}

/// One group of one image, with a column for each channel.
Columns channels_of(const TensorType& type, int64_t groups, int64_t image, int64_t group) {
  const Shape strides = type.strides();
  const int64_t count = type.shape[1] / groups;
  return {image * strides[0] + group * count * strides[1], count, strides[0] / type.shape[1],
          strides.back(), strides[1]};
}

void convolve(const Convolution& op, const Buffers& buffers) {
  const std::vector<int64_t> sources = sources_of(op);
  const int64_t filters = op.out_channels / op.groups;
  const int64_t terms = op.weight().shape.elements() / op.out_channels;
  // Patches have a row for each output cell, and a column for each channel and tap.
  const auto each_patch_cell = [&](auto& patches, auto& image, const auto& visit) {
    for (int64_t i = 0; i < patches.size(); ++i) {
      if (const int64_t cell = sources[i % sources.size()]; cell >= 0)
        visit(patches(i), image(cell, i / std::ssize(sources)));
    }
  };
  for (int64_t group = 0; group < op.groups; ++group) {
    const Columns own_weight{group * filters * terms, filters, terms, 1, terms};
    MatrixXd weight = op.pass == Pass::weight ? MatrixXd(MatrixXd::Zero(terms, filters))
                                              : own_weight.read(buffers.in[1], op.dtype);
    for (int64_t image = 0; image < op.batch; ++image) {
      const Columns x = channels_of(op.x(), op.groups, image, group);
      const Columns y = channels_of(op.y(), op.groups, image, group);
      if (op.pass == Pass::data) {
        const MatrixXd patches = product(y.read(buffers.in[0], op.dtype), weight.transpose());
        MatrixXd dx = MatrixXd::Zero(x.length, x.count);
        each_patch_cell(patches, dx, [](double share, double& cell) { cell += share; });
        x.write(dx, buffers.out[0], op.dtype);
        continue;
      }
      const MatrixXd input = x.read(buffers.in[op.pass == Pass::forward ? 0 : 1], op.dtype);
      MatrixXd patches = MatrixXd::Zero(y.length, terms);
      each_patch_cell(patches, input, [](double& copy, double cell) { copy = cell; });
      if (op.pass == Pass::forward)
        y.write(product(patches, weight), buffers.out[0], op.dtype);
      else
        weight += product(patches.transpose(), y.read(buffers.in[0], op.dtype));
    }
    if (op.pass == Pass::weight) own_weight.write(weight, buffers.out[0], op.dtype);
  }
}

}  // namespace

Kernel kernel_for(const Matmul& op) { return {"matmul", std::bind_front(multiply, op)}; }
Kernel kernel_for(const Convolution& op) { return {"conv", std::bind_front(convolve, op)}; }

}  // namespace tarn::reference
