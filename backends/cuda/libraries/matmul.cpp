#include <cublas_v2.h>

#include <limits>

#include "backends/cuda/libraries/handles.hpp"
#include "backends/cuda/libraries/libraries.hpp"

namespace tarn::cuda {
namespace {

/// Given by us, so that streams and graphs never share cuBLAS's own.
constexpr int64_t workspace_bytes = int64_t{4} << 20;

constexpr Library cublas{"cublas", CUBLAS_VER_MAJOR};
TARN_IMPORT(cublas, cublasCreate);
TARN_IMPORT(cublas, cublasDestroy);
TARN_IMPORT(cublas, cublasGetStatusString);
TARN_IMPORT(cublas, cublasSetMathMode);
TARN_IMPORT(cublas, cublasSetStream);
TARN_IMPORT(cublas, cublasSetWorkspace);
// Its header overloads this one.
constexpr auto cublasGemmStridedBatchedEx =
    &Import<cublas, "cublasGemmStridedBatchedEx",
            cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                           const void*, const void*, cudaDataType, int, long long, const void*,
                           cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                           long long, int, cublasComputeType_t, cublasGemmAlgo_t)>::call;

/// cuBLAS is column-major, so it sees the transpose of a row-major matrix.
struct Matrix {
  Matrix(const Matmul::Strides& strides, int64_t columns)
      : is_row_major(strides.column == 1 && strides.row >= columns),
        leading(is_row_major ? strides.row : strides.column) {}

  cublasOperation_t transposed() const { return is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T; }

  bool is_row_major;
  int64_t leading;
};

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_library_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status),
                      status == CUBLAS_STATUS_ALLOC_FAILED);
}

}  // namespace

Prepared kernel_for(const Gpu& gpu, const Matmul& op) {
  if (op.dtype == DType::bf16 && gpu.architecture < 80)
    return Declined{"bf16 products need compute capability 8.0"};
  const Matrix a(op.a, op.inner);
  const Matrix b(op.b, op.columns);
  if (std::max({op.batch, op.rows, op.inner, op.columns, a.leading, b.leading}) >
      std::numeric_limits<int>::max())
    return Declined{"cuBLAS takes extents below 2^31"};
  const cudaDataType type =
      std::array{CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF}.at(static_cast<int>(op.dtype));
  const auto compute = op.dtype == DType::f64                    ? CUBLAS_COMPUTE_64F
                       : op.allow_tf32 && op.dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                 : CUBLAS_COMPUTE_32F;

  // So that a missing library is a refusal now, and no error later.
  handle_of(gpu.index, cublasCreate, cublasDestroy);
  const auto multiply = [=, index = gpu.index](const Buffers& buffers) {
    auto* handle = handle_of(index, cublasCreate, cublasDestroy);
    check_cublas(cublasSetStream(handle, native(buffers.stream)));
    check_cublas(cublasSetWorkspace(handle, buffers.scratch, workspace_bytes));
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    const auto narrow = [](int64_t extent) { return static_cast<int>(extent); };
    // The transpose of y is that of b times that of a.
    check_cublas(cublasGemmStridedBatchedEx(
        handle, b.transposed(), a.transposed(), narrow(op.columns), narrow(op.rows),
        narrow(op.inner), factor(op.dtype, true), buffers.in[1], type, narrow(b.leading),
        op.b.batch, buffers.in[0], type, narrow(a.leading), op.a.batch, factor(op.dtype, false),
        buffers.out[0], type, narrow(op.columns), op.rows * op.columns, narrow(op.batch), compute,
        CUBLAS_GEMM_DEFAULT));
  };
  return Kernel{"cublas",
                [=, index = gpu.index](const Buffers& buffers) {
                  with_room(index, [&] { multiply(buffers); });
                },
                workspace_bytes};
}

}  // namespace tarn::cuda
