find_package(Eigen3 3.4 REQUIRED NO_MODULE)

target_sources(tarn PRIVATE backend.cpp layers.cpp pool.cpp values.cpp)
target_link_libraries(tarn PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
