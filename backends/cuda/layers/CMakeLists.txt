target_sources(tarn PRIVATE layers.cpp)

if(TARN_WITH_CUDNN)
  target_sources(tarn PRIVATE convolution.cpp cudnn_conv.cpp inner_product.cpp tuning.cpp)
  target_include_directories(tarn SYSTEM PRIVATE ${TARN_CUDNN_INCLUDE_DIR})
  set_source_files_properties(layers.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_DEFINITIONS TARN_WITH_CUDNN)
endif()
