cmake_minimum_required(VERSION 3.22)
project(tutorial LANGUAGES CXX)

find_package(tarn REQUIRED)
add_executable(tutorial tutorial.cpp)
target_link_libraries(tutorial PRIVATE tarn::tarn)
