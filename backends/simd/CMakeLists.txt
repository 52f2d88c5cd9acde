find_package(hwy 1.0.3 REQUIRED)

set(families families/f32.cpp families/f32_minima.cpp families/f64.cpp families/f64_minima.cpp)
target_sources(tarn PRIVATE ${families}
  backend.cpp design.cpp job.cpp line.cpp moves.cpp pieces.cpp pool.cpp scatter.cpp scatter_plan.cpp
  scatter_windows.cpp stencil.cpp task.cpp tiling.cpp
  gather.cpp fused/access.cpp fused/arithmetic.cpp fused/interpreter.cpp fused/schedule.cpp
  products/activations.cpp products/batched.cpp products/depthwise.cpp products/direct.cpp products/kernels.cpp
  products/panels.cpp products/products.cpp products/tiled_weight.cpp products/winograd.cpp)
tarn_link_private(hwy::hwy)

# The kernels are unrolled by hand, so -O3 would only lengthen the build.
set_source_files_properties(${families} moves.cpp fused/arithmetic.cpp products/kernels.cpp
  TARGET_DIRECTORY tarn PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# GCC would give each unrolled load an induction variable of its own, and run out of registers.
set_property(SOURCE products/kernels.cpp TARGET_DIRECTORY tarn APPEND PROPERTY
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-ivopts>)
