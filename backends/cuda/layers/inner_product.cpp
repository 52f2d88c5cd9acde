#include <cublas_v2.h>
#include <dlfcn.h>

#include <limits>

#include "backends/cuda/layers/handles.hpp"
#include "backends/cuda/layers/layers.hpp"

namespace tarn::cuda {
namespace {

/// Given by us, so that streams and graphs never share cuBLAS's own.
constexpr int64_t workspace_bytes = int64_t{4} << 20;

/// Loaded at first use: merely linking cuBLAS costs every program 200 MB and a tenth of a second.
struct Cublas {
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);

  template <class Signature>
  Signature* find(const char* name) const {
    void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
    if (symbol == nullptr) throw Unsupported(std::string("cuBLAS cannot be loaded: ") + dlerror());
    return reinterpret_cast<Signature*>(symbol);
  }

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      throw Error(std::string("cuBLAS failed: ") + describe(status));
  }

  void* library = dlopen(("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(), RTLD_LAZY);
  decltype(&cublasCreate) create = find<decltype(cublasCreate)>("cublasCreate_v2");
  decltype(&cublasDestroy) destroy = find<decltype(cublasDestroy)>("cublasDestroy_v2");
  decltype(&cublasSetStream) set_stream = find<decltype(cublasSetStream)>("cublasSetStream_v2");
  decltype(&cublasSetWorkspace) set_workspace =
      find<decltype(cublasSetWorkspace)>("cublasSetWorkspace_v2");
  decltype(&cublasSetMathMode) set_math_mode =
      find<decltype(cublasSetMathMode)>("cublasSetMathMode");
  decltype(&cublasGetStatusString) describe =
      find<decltype(cublasGetStatusString)>("cublasGetStatusString");
  Gemm* gemm = find<Gemm>("cublasGemmEx");
};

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

  static const Cublas cublas;
  const auto run = [=, index = gpu.index](const Buffers& buffers) {
    const CurrentGpu current(index);
    auto* handle = handle_of(index, cublas.create, cublas.destroy);
    cublas.check(cublas.set_stream(handle, native(buffers.stream)));
    cublas.check(cublas.set_workspace(handle, buffers.scratch, workspace_bytes));
    cublas.check(cublas.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    const float one = 1;
    const float zero = 0;
    const auto rows = static_cast<int>(op.rows);
    const auto in = static_cast<int>(op.in_features);
    const auto out = static_cast<int>(op.out_features);
    // cuBLAS is column-major, so it computes the transpose: weight times x.
    cublas.check(cublas.gemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, out, rows, in, &one, buffers.in[1],
                             type, in, buffers.in[0], type, in, &zero, buffers.out[0], type, out,
                             compute, CUBLAS_GEMM_DEFAULT));
    finish.run({.in = {buffers.out[0], nullptr, buffers.in[2]},
                .out = buffers.out,
                .stream = buffers.stream});
  };
  return Kernel{"cublas", run, workspace_bytes};
}

}  // namespace tarn::cuda
