# Tarn needs only the headers of CUDA and cuDNN to build. cuDNN ships no CMake package; set CUDNN_ROOT
# to help find it. This is no FindCUDNN.cmake, because a parent project may have one of its own.
find_package(CUDAToolkit 12.8 QUIET)

find_path(TARN_CUDNN_INCLUDE_DIR cudnn_version.h
  HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(TARN_CUDNN_LIBRARY cudnn
  HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
set(tarn_found_cudnn OFF)
if(TARN_CUDNN_INCLUDE_DIR AND TARN_CUDNN_LIBRARY)
  file(STRINGS ${TARN_CUDNN_INCLUDE_DIR}/cudnn_version.h cudnn_major REGEX "define CUDNN_MAJOR ")
  string(REGEX MATCH "[0-9]+" cudnn_major "${cudnn_major}")
  if(cudnn_major GREATER_EQUAL 9)
    set(tarn_found_cudnn ON)
  endif()
endif()

find_path(TARN_NCCL_INCLUDE_DIR nccl.h
  HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
