target_sources(tarn PRIVATE
  src/config/fields.cpp
  src/config/padding.cpp
  src/config/read_fields.cpp
  src/graph/arena.cpp
  src/graph/executable.cpp
  src/graph/fuse.cpp
  src/graph/lanes.cpp
  src/graph/lower.cpp
  src/graph/trace.cpp
  src/model_file/blocks.cpp
  src/model_file/builder.cpp
  src/model_file/model_file.cpp
  src/model_file/picture_settings.cpp
  src/model_file/registry.cpp
  src/model_file/resample.cpp
  src/model_file/schema.cpp
  src/model_file/sections.cpp
  src/modules/activations.cpp
  src/modules/containers.cpp
  src/modules/functions.cpp
  src/modules/layers.cpp
  src/modules/module.cpp
  src/modules/pool.cpp
  src/modules/pool_configs.cpp
  src/modules/run_pool.cpp
  src/modules/whereabouts.cpp
  src/summary/print.cpp
  src/summary/summarize.cpp
  src/summary/table.cpp
  src/weights/mismatch.cpp
  src/weights/paths.cpp
  src/weights/weights.cpp)
tarn_embed(tarn src/model_file/schema_skeleton.json)
tarn_public_headers(tarn include)
