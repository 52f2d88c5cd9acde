# Eigen 5 refuses a request for 3.4 or later, so this names no version.
find_package(Eigen3 REQUIRED NO_MODULE)

target_sources(tarn PRIVATE backend.cpp fused.cpp gather.cpp pool.cpp products.cpp values.cpp)
target_link_libraries(tarn PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
