find_package(hwy 1.0.3 REQUIRED)

target_sources(tarn PRIVATE
  backend.cpp design.cpp job.cpp kernels.cpp line.cpp scatter.cpp tiling.cpp)
target_link_libraries(tarn PRIVATE hwy::hwy)
