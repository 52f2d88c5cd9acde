#include <cublasLt.h>

#include <algorithm>
#include <limits>

#include "backends/cuda/aligned.hpp"
#include "backends/cuda/libraries/handles.hpp"
#include "backends/cuda/libraries/tuning.hpp"

namespace tarn::cuda {
namespace {

constexpr std::uint64_t workspace_limit = std::uint64_t{32} << 20;
constexpr int most_candidates = 8;

constexpr Library cublas{"cublasLt", CUBLAS_VER_MAJOR};
TARN_IMPORT(cublas, cublasLtCreate);
TARN_IMPORT(cublas, cublasLtDestroy);
TARN_IMPORT(cublas, cublasLtGetStatusString);
TARN_IMPORT(cublas, cublasLtGetVersion);
TARN_IMPORT(cublas, cublasLtMatmul);
TARN_IMPORT(cublas, cublasLtMatmulAlgoGetHeuristic);
TARN_IMPORT(cublas, cublasLtMatmulDescInit_internal);
TARN_IMPORT(cublas, cublasLtMatmulDescSetAttribute);
TARN_IMPORT(cublas, cublasLtMatmulPreferenceInit_internal);
TARN_IMPORT(cublas, cublasLtMatmulPreferenceSetAttribute);
TARN_IMPORT(cublas, cublasLtMatrixLayoutInit_internal);
TARN_IMPORT(cublas, cublasLtMatrixLayoutSetAttribute);

cublasLtHandle_t cublas_handle(int gpu) { return handle_of(gpu, cublasLtCreate, cublasLtDestroy); }

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_library_error(std::string("cuBLAS failed: ") + cublasLtGetStatusString(status),
                      status == CUBLAS_STATUS_ALLOC_FAILED);
}

void set(auto setter, auto& object, auto attribute, auto value) {
  check_cublas(setter(&object, attribute, static_cast<const void*>(&value), sizeof value));
}

/// 1 or 0, as it takes a scaling factor for tensors of that type.
const void* factor(DType dtype, bool is_one) {
  static constexpr std::array<float, 2> singles{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  if (dtype == DType::f64) return &doubles.at(is_one ? 1 : 0);
  return &singles.at(is_one ? 1 : 0);
}

cudaDataType type_of(DType dtype) {
  return std::array{CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF}.at(static_cast<int>(dtype));
}

/// cuBLAS is column-major, so it sees the transpose of a row-major matrix.
struct Matrix {
  Matrix(const Matmul& op, const Matmul::Strides& strides, int64_t rows, int64_t columns)
      : is_row_major(strides.column == 1 && strides.row >= columns) {
    if (is_row_major) std::swap(rows, columns);
    check_cublas(cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type_of(op.dtype), rows,
                                                   columns,
                                                   is_row_major ? strides.row : strides.column));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int>(op.batch));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        op.batch > 1 ? strides.batch : 0);
  }

  cublasOperation_t transposed() const { return is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T; }

  bool is_row_major;
  cublasLtMatrixLayoutOpaque_t layout{};
};

/// The transpose of y is that of b times that of a. It is plain data, so each call has a copy.
class Product {
 public:
  Product(const Matmul& op, bool has_bias)
      : dtype_(op.dtype),
        has_bias_(has_bias),
        a_(op, op.a, op.rows, op.inner),
        b_(op, op.b, op.inner, op.columns),
        y_(op, {op.rows * op.columns, op.columns, 1}, op.rows, op.columns) {
    const auto compute = op.dtype == DType::f64 ? CUBLAS_COMPUTE_64F
                         : op.leeway.allow_tf32 && op.dtype == DType::f32
                             ? CUBLAS_COMPUTE_32F_FAST_TF32
                             : CUBLAS_COMPUTE_32F;
    check_cublas(cublasLtMatmulDescInit_internal(&description_, sizeof description_, compute,
                                                 type_of(at_least_f32(op.dtype))));
    describe(CUBLASLT_MATMUL_DESC_TRANSA, b_.transposed());
    describe(CUBLASLT_MATMUL_DESC_TRANSB, a_.transposed());
    if (has_bias) describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(int gpu, int most) {
    cublasLtMatmulPreferenceOpaque_t wishes{};
    check_cublas(cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes));
    const auto wish = [&](auto attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, wishes, attribute, value);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit);
    // The other ways to split a sum round its parts.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      wish(operand, std::uint32_t{16});
    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(cublas_handle(gpu), &description_, &b_.layout, &a_.layout,
                                       &y_.layout, &y_.layout, &wishes, most, found.data(), &count);
    found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    return found;
  }

  void run(int gpu, const cublasLtMatmulHeuristicResult_t& how, const Buffers& buffers) {
    if (has_bias_) describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, buffers.in[2]);
    check_cublas(cublasLtMatmul(cublas_handle(gpu), &description_, factor(dtype_, true),
                                buffers.in[1], &b_.layout, buffers.in[0], &a_.layout,
                                factor(dtype_, false), buffers.out[0], &y_.layout, buffers.out[0],
                                &y_.layout, &how.algo, buffers.scratch, how.workspaceSize,
                                native(buffers.stream)));
  }

 private:
  void describe(cublasLtMatmulDescAttributes_t attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, description_, attribute, value);
  }

  DType dtype_;
  bool has_bias_;
  Matrix a_, b_, y_;
  cublasLtMatmulDescOpaque_t description_{};
};

}  // namespace

Prepared cublas_product(const Site& site, const Matmul& op, bool has_bias) {
  if (op.dtype == DType::bf16 && site.gpu.architecture < 80)
    return Declined{"bf16 products need compute capability 8.0"};
  if (std::max({op.batch, op.rows, op.inner, op.columns, op.a.row, op.a.column, op.b.row,
                op.b.column}) > std::numeric_limits<int>::max())
    return Declined{"cuBLAS takes extents below 2^31"};
  Product product(op, has_bias);
  const auto algorithms = product.algorithms(site.gpu.index, op.leeway.tune ? most_candidates : 1);
  std::vector<std::string> names;
  while (names.size() < algorithms.size())
    names.push_back("cublas " + std::to_string(names.size()));

  const Op whole = has_bias ? Op(MatmulLayer{op}) : op;
  const auto make = [&](const std::string& name) -> std::optional<Kernel> {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return std::nullopt;
    const cublasLtMatmulHeuristicResult_t& how = algorithms[found - names.begin()];
    const auto run = [product, how, index = site.gpu.index](const Buffers& buffers) {
      Product own = product;
      own.run(index, how, buffers);
    };
    return with_aligned_tensors(site.gpu, whole,
                                {name, run, static_cast<int64_t>(how.workspaceSize)});
  };
  return choose(site, whole,
                {"cuBLAS " + std::to_string(cublasLtGetVersion()), [&] { return names; }, make});
}

}  // namespace tarn::cuda
