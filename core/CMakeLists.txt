find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_path(TARN_WEBP_INCLUDE_DIR webp/demux.h REQUIRED)
find_library(TARN_WEBP_LIBRARY webp REQUIRED)
find_library(TARN_WEBP_DEMUX_LIBRARY webpdemux REQUIRED)

target_sources(tarn PRIVATE
  src/autodiff/autodiff.cpp
  src/autodiff/kept_memory.cpp
  src/autodiff/tape.cpp
  src/device.cpp
  src/files/disk_cache.cpp
  src/files/file.cpp
  src/files/json.cpp
  src/files/kinds.cpp
  src/files/mapped_file.cpp
  src/files/npy.cpp
  src/files/pending_file.cpp
  src/files/pictures/jpeg.cpp
  src/files/pictures/orientation.cpp
  src/files/pictures/picture.cpp
  src/files/pictures/png.cpp
  src/files/pictures/webp.cpp
  src/files/safetensors.cpp
  src/functions/arrange.cpp
  src/functions/elementwise.cpp
  src/functions/reductions.cpp
  src/functions/resize.cpp
  src/functions/views.cpp
  src/graph/apply.cpp
  src/graph/arena.cpp
  src/graph/collectives.cpp
  src/graph/concatenations.cpp
  src/graph/emitter.cpp
  src/graph/epilogues.cpp
  src/graph/fold.cpp
  src/graph/fuse.cpp
  src/graph/gather_reductions.cpp
  src/graph/graph.cpp
  src/graph/hazards.cpp
  src/graph/lower.cpp
  src/graph/merge.cpp
  src/graph/program.cpp
  src/graph/program_cache.cpp
  src/graph/recompute.cpp
  src/graph/shared_constants.cpp
  src/graph/split_program.cpp
  src/graph/stateful_programs.cpp
  src/graph/strided_ops.cpp
  src/graph/trace.cpp
  src/host_backend.cpp
  src/memory_pool.cpp
  src/ops/attention.cpp
  src/ops/convolution.cpp
  src/ops/copy.cpp
  src/ops/fused.cpp
  src/ops/fused_evaluate.cpp
  src/ops/fused_gradient.cpp
  src/ops/fused_stages.cpp
  src/ops/gather.cpp
  src/ops/matmul.cpp
  src/ops/pool.cpp
  src/ops/pool_padding.cpp
  src/ops/pool_variants.cpp
  src/ops/rules.cpp
  src/place.cpp
  src/plan.cpp
  src/planner.cpp
  src/pooling.cpp
  src/ranks/group.cpp
  src/ranks/ranks.cpp
  src/ranks/watchdog.cpp
  src/shape.cpp
  src/strided.cpp
  src/tensor.cpp
  src/text.cpp
  src/threads.cpp)
target_include_directories(tarn SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS} ${TARN_WEBP_INCLUDE_DIR})
tarn_link_private(${JPEG_LIBRARIES} ${PNG_LIBRARIES} ${TARN_WEBP_DEMUX_LIBRARY} ${TARN_WEBP_LIBRARY})
tarn_public_headers(tarn include)
