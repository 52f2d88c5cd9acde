#include <cublas_v2.h>

#include <limits>

#include "backends/cuda/layers/handles.hpp"
#include "backends/cuda/layers/layers.hpp"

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
constexpr auto cublasGemmEx =
    &Import<cublas, "cublasGemmEx",
            cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                           const void*, const void*, cudaDataType, int, const void*, cudaDataType,
                           int, const void*, void*, cudaDataType, int, cublasComputeType_t,
                           cublasGemmAlgo_t)>::call;

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_library_error(std::string("cuBLAS failed: ") + cublasGetStatusString(status),
                      status == CUBLAS_STATUS_ALLOC_FAILED);
}

}  // namespace

Prepared inner_product(const Gpu& gpu, const InnerProduct& op) {
  if (op.dtype == DType::f64) return Declined{"its linear layers are f32, f16 or bf16"};
  if (op.dtype == DType::bf16 && gpu.architecture < 80)
    return Declined{"bf16 layers need compute capability 8.0"};
  if (std::max({op.rows, op.in_features, op.out_features}) > std::numeric_limits<int>::max()) {
    return Declined{"cuBLAS takes extents below 2^31"};
  }
  const cudaDataType type = op.dtype == DType::f32   ? CUDA_R_32F
                            : op.dtype == DType::f16 ? CUDA_R_16F
                                                     : CUDA_R_16BF;
  const auto compute =
      op.allow_tf32 && op.dtype == DType::f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const Kernel finish =
      add_and_activate(gpu, {{op.rows, op.out_features}, op.dtype}, op.activation);

  // So that a missing library is a refusal now, and no error later.
  handle_of(gpu.index, cublasCreate, cublasDestroy);
  const auto multiply = [=, index = gpu.index](const Buffers& buffers) {
    auto* handle = handle_of(index, cublasCreate, cublasDestroy);
    check_cublas(cublasSetStream(handle, native(buffers.stream)));
    check_cublas(cublasSetWorkspace(handle, buffers.scratch, workspace_bytes));
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    const float one = 1;
    const float zero = 0;
    const auto rows = static_cast<int>(op.rows);
    const auto in = static_cast<int>(op.in_features);
    const auto out = static_cast<int>(op.out_features);
    // cuBLAS is column-major, so it computes the transpose: weight times x.
    check_cublas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, out, rows, in, &one, buffers.in[1],
                              type, in, buffers.in[0], type, in, &zero, buffers.out[0], type, out,
                              compute, CUBLAS_GEMM_DEFAULT));
  };
  const auto run = [=, index = gpu.index](const Buffers& buffers) {
    with_room(index, [&] { multiply(buffers); });
    finish.run({.in = {buffers.out[0], nullptr, buffers.in[2]},
                .out = buffers.out,
                .stream = buffers.stream});
  };
  return Kernel{"cublas", run, workspace_bytes};
}

}  // namespace tarn::cuda
