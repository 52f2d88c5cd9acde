find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

target_sources(tarn PRIVATE
  src/device.cpp
  src/files/file.cpp
  src/files/json.cpp
  src/files/npy.cpp
  src/files/picture.cpp
  src/files/safetensors.cpp
  src/files/stb.cpp
  src/host_backend.cpp
  src/memory_pool.cpp
  src/ops.cpp
  src/plan.cpp
  src/planner.cpp
  src/pooling.cpp
  src/shape.cpp
  src/signature.cpp
  src/tensor.cpp
  src/text.cpp)
target_include_directories(tarn SYSTEM PRIVATE ${STB_INCLUDE_DIR})
set_source_files_properties(src/files/stb.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_OPTIONS "-w;-O2")
tarn_public_headers(tarn include)
