# 12.8 gave the runtime library the means to load compiled code.
find_package(CUDAToolkit 12.8 REQUIRED)

target_sources(tarn PRIVATE
  backend.cpp compiler.cpp copy.cpp function.cpp gather.cpp gpu.cpp graph.cpp imports.cpp
  fused/design.cpp fused/fused.cpp fused/source.cpp
  pool/blocks.cpp pool/design.cpp pool/fit.cpp pool/pool.cpp pool/runner.cpp pool/source.cpp
  pool/stages.cpp pool/task.cpp pool/tiles.cpp)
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
  target_sources(tarn PRIVATE
    libraries/convolution.cpp libraries/cudnn_conv.cpp libraries/matmul.cpp libraries/tuning.cpp)
  target_include_directories(tarn SYSTEM PRIVATE ${TARN_CUDNN_INCLUDE_DIR})
  set_source_files_properties(backend.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_DEFINITIONS TARN_WITH_CUDNN)
endif()
