target_sources(tarn PRIVATE
  activation.cpp
  backend.cpp
  conv.cpp
  layers.cpp
  pool.cpp
  pool_passes.cpp
  primitive.cpp
  ranks.cpp)
tarn_link_private(DNNL::dnnl)
