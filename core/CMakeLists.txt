target_sources(tarn PRIVATE
  src/device.cpp
  src/host_backend.cpp
  src/memory_pool.cpp
  src/ops.cpp
  src/plan.cpp
  src/planner.cpp
  src/pooling.cpp
  src/shape.cpp
  src/signature.cpp
  src/tensor.cpp)
tarn_public_headers(tarn include)
