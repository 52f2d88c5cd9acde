find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

target_sources(tarn PRIVATE
  src/compile/differentiation.cpp
  src/compile/executable.cpp
  src/compile/gradients.cpp
  src/compile/traced_model.cpp
  src/config/fields.cpp
  src/config/padding.cpp
  src/config/read_fields.cpp
  src/data/arrays.cpp
  src/data/augmentation.cpp
  src/data/idx.cpp
  src/data/loader.cpp
  src/data/picture_folder.cpp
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
  src/model_file/framing.cpp
  src/model_file/model_file.cpp
  src/model_file/picture_settings.cpp
  src/model_file/recipe.cpp
  src/model_file/registry.cpp
  src/model_file/repetition.cpp
  src/model_file/resample.cpp
  src/model_file/schema.cpp
  src/model_file/sections.cpp
  src/modules/batch_share.cpp
  src/modules/bindings.cpp
  src/modules/containers.cpp
  src/modules/forward.cpp
  src/modules/graph.cpp
  src/modules/module.cpp
  src/modules/running.cpp
  src/modules/whereabouts.cpp
  src/onnx/analysis.cpp
  src/onnx/call.cpp
  src/onnx/imported.cpp
  src/onnx/message.cpp
  src/onnx/names.cpp
  src/onnx/network.cpp
  src/onnx/operators.cpp
  src/onnx/operators/activations.cpp
  src/onnx/operators/arithmetic.cpp
  src/onnx/operators/attention.cpp
  src/onnx/operators/control.cpp
  src/onnx/operators/indexing.cpp
  src/onnx/operators/norms.cpp
  src/onnx/operators/products.cpp
  src/onnx/operators/reductions.cpp
  src/onnx/operators/resampling.cpp
  src/onnx/operators/shapes.cpp
  src/onnx/operators/windows.cpp
  src/onnx/pattern.cpp
  src/onnx/reader.cpp
  src/onnx/recognise.cpp
  src/onnx/run.cpp
  src/onnx/tensors.cpp
  src/summary/print.cpp
  src/summary/summarize.cpp
  src/summary/table.cpp
  src/train/checkpoint.cpp
  src/train/checkpoint_file.cpp
  src/train/in_place.cpp
  src/train/losses.cpp
  src/train/optimizer.cpp
  src/train/optimizer_configs.cpp
  src/train/parameter_groups.cpp
  src/train/same_start.cpp
  src/train/schedules.cpp
  src/train/step_graphs.cpp
  src/train/trainer.cpp
  src/train/update_rule.cpp
  src/train/whole_batch.cpp
  src/weights/heads.cpp
  src/weights/mismatch.cpp
  src/weights/paths.cpp
  src/weights/weights.cpp)
# A table of a hundred configs, which is read once, builds in half the time like this.
set_source_files_properties(src/model_file/registry.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_OPTIONS -O0)
target_include_directories(tarn SYSTEM PRIVATE ${ZLIB_INCLUDE_DIRS} ${PROTOZERO_INCLUDE_DIR})
tarn_link_private(${ZLIB_LIBRARIES})
tarn_embed(tarn src/model_file/schema_skeleton.json)
tarn_public_headers(tarn include)
