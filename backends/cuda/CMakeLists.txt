# 12.8 gave the runtime library the means to load compiled code.
find_package(CUDAToolkit 12.8 REQUIRED)

target_sources(tarn PRIVATE
  aligned.cpp backend.cpp compiler.cpp copy.cpp function.cpp gather.cpp gpu.cpp graph.cpp imports.cpp
  convolution/convolution.cpp convolution/depthwise.cpp convolution/folded.cpp
  fused/design.cpp fused/fused.cpp fused/source.cpp
  pool/blocks.cpp pool/box.cpp pool/design.cpp pool/fit.cpp pool/geometry.cpp pool/pool.cpp pool/runner.cpp
  pool/shared_memory.cpp pool/sizes.cpp pool/source.cpp pool/stages.cpp pool/task.cpp pool/tiles.cpp
  pool/tune.cpp pool/workers.cpp)
target_include_directories(tarn SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tarn PRIVATE ${CMAKE_DL_LIBS})
cmake_path(GET TARN_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
set_source_files_properties(imports.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_DEFINITIONS
  "TARN_CUDA_FOLDER=\"${CUDAToolkit_LIBRARY_DIR}\";TARN_CUDNN_FOLDER=\"${cudnn_folder}\"")

# Every .cuh file travels inside the library, where device code includes it by its bare name.
file(GLOB_RECURSE device_files CONFIGURE_DEPENDS *.cuh)
tarn_embed(tarn ${device_files})
list(TRANSFORM device_files REPLACE ".*/(.*)" "{\"\\1\",\n#include \"\\1.inc\"\n},")
list(JOIN device_files "\n" table)
file(CONFIGURE OUTPUT embedded/device_files.inc CONTENT "${table}\n")

if(TARN_WITH_CUDNN)
  include(${PROJECT_SOURCE_DIR}/cmake/cudnn_frontend.cmake)
  target_sources(tarn PRIVATE
    libraries/cublas.cpp libraries/cudnn.cpp libraries/cudnn_graph.cpp libraries/tuning.cpp)
  target_include_directories(tarn SYSTEM PRIVATE ${TARN_CUDNN_INCLUDE_DIR})
  # It only describes problems, and optimising it would take minutes.
  set_source_files_properties(libraries/cudnn_graph.cpp TARGET_DIRECTORY tarn PROPERTIES
    COMPILE_OPTIONS "-O0;-isystem${TARN_CUDNN_FRONTEND_DIR}")
else()
  target_sources(tarn PRIVATE libraries/absent.cpp)
endif()

if(TARN_WITH_NCCL)
  target_sources(tarn PRIVATE libraries/nccl.cpp)
  target_include_directories(tarn SYSTEM PRIVATE ${TARN_NCCL_INCLUDE_DIR})
else()
  target_sources(tarn PRIVATE libraries/nccl_absent.cpp)
endif()
