target_sources(tarn PRIVATE
  backend.cpp
  convolution.cpp
  matmul.cpp
  pool.cpp
  pool_passes.cpp
  primitive.cpp
  ranks.cpp)
tarn_link_private(DNNL::dnnl)
