find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_path(TARN_WEBP_INCLUDE_DIR webp/demux.h REQUIRED)
find_library(TARN_WEBP_LIBRARY webp REQUIRED)
find_library(TARN_WEBP_DEMUX_LIBRARY webpdemux REQUIRED)

target_sources(tarn PRIVATE
  src/device.cpp
  src/files/file.cpp
  src/files/json.cpp
  src/files/kinds.cpp
  src/files/npy.cpp
  src/files/pending_file.cpp
  src/files/pictures/jpeg.cpp
  src/files/pictures/orientation.cpp
  src/files/pictures/picture.cpp
  src/files/pictures/png.cpp
  src/files/pictures/webp.cpp
  src/files/safetensors.cpp
  src/host_backend.cpp
  src/memory_pool.cpp
  src/ops.cpp
  src/plan.cpp
  src/planner.cpp
  src/pooling.cpp
  src/shape.cpp
  src/signature.cpp
  src/tensor.cpp
  src/text.cpp
  src/threads.cpp)
target_include_directories(tarn SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS} ${TARN_WEBP_INCLUDE_DIR})
tarn_link_private(${JPEG_LIBRARIES} ${PNG_LIBRARIES} ${TARN_WEBP_DEMUX_LIBRARY} ${TARN_WEBP_LIBRARY})
tarn_public_headers(tarn include)
