target_sources(tarn PRIVATE
  activation.cpp
  backend.cpp
  conv.cpp
  layers.cpp
  pool.cpp
  pool_passes.cpp
  primitive.cpp
  ranks.cpp)
target_link_libraries(tarn PRIVATE DNNL::dnnl)
