target_sources(tarn PRIVATE layers.cpp)

if(TARN_WITH_CUDNN)
  target_sources(tarn PRIVATE convolution.cpp cudnn_conv.cpp inner_product.cpp tuning.cpp)
  target_link_libraries(tarn PRIVATE CUDNN::cudnn ${CMAKE_DL_LIBS})
  set_source_files_properties(layers.cpp TARGET_DIRECTORY tarn PROPERTIES COMPILE_DEFINITIONS TARN_WITH_CUDNN)
endif()
