target_sources(tarn PRIVATE
  src/compile/executable.cpp
  src/compile/gradients.cpp
  src/compile/traced_model.cpp
  src/config/fields.cpp
  src/config/padding.cpp
  src/config/read_fields.cpp
  src/functions/activations.cpp
  src/functions/norms.cpp
  src/functions/products.cpp
  src/functions/selections.cpp
  src/layers/activations.cpp
  src/layers/attention.cpp
  src/layers/convolutions.cpp
  src/layers/layers.cpp
  src/layers/norms.cpp
  src/layers/pool.cpp
  src/layers/pool_configs.cpp
  src/layers/resizing.cpp
  src/layers/tensor_layers.cpp
  src/model_file/blocks.cpp
  src/model_file/builder.cpp
  src/model_file/model_file.cpp
  src/model_file/picture_settings.cpp
  src/model_file/registry.cpp
  src/model_file/repetition.cpp
  src/model_file/resample.cpp
  src/model_file/schema.cpp
  src/model_file/sections.cpp
  src/modules/bindings.cpp
  src/modules/containers.cpp
  src/modules/forward.cpp
  src/modules/graph.cpp
  src/modules/module.cpp
  src/modules/running.cpp
  src/modules/whereabouts.cpp
  src/summary/print.cpp
  src/summary/summarize.cpp
  src/summary/table.cpp
  src/weights/mismatch.cpp
  src/weights/paths.cpp
  src/weights/weights.cpp)
# A table of a hundred configs, which is read once, builds in half the time like this.
set_source_files_properties(src/model_file/registry.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_OPTIONS -O0)
tarn_embed(tarn src/model_file/schema_skeleton.json)
tarn_public_headers(tarn include)
