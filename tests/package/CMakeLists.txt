# A user's project, which builds the README's program: from a git URL if TARN_GIT is set, and
# otherwise from an installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(TARN_GIT)
  set(settings_before "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
  include(FetchContent)
  FetchContent_Declare(tarn GIT_REPOSITORY ${TARN_GIT} GIT_TAG ${TARN_COMMIT})
  FetchContent_MakeAvailable(tarn)
  if(TARGET tarn-unit-tests OR NOT settings_before STREQUAL "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
    message(FATAL_ERROR "Tarn built its tests, or changed this project's settings")
  endif()
else()
  find_package(tarn REQUIRED)
endif()

include(readme.cmake)
readme_program(${TARN_README} main.cpp printed)
add_executable(consumer ${PROJECT_BINARY_DIR}/main.cpp)
target_link_libraries(consumer PRIVATE tarn::tarn)
target_compile_options(consumer PRIVATE -Wall -Wextra -Wpedantic -Werror)

enable_testing()
add_test(NAME readme COMMAND consumer)
set_tests_properties(readme PROPERTIES PASS_REGULAR_EXPRESSION "${printed}")
