cmake_minimum_required(VERSION 3.22)
project(custom_backend LANGUAGES CXX)

find_package(tarn REQUIRED)

add_executable(custom_backend custom_backend.cpp)
target_link_libraries(custom_backend PRIVATE tarn::tarn tarn::conformance)
