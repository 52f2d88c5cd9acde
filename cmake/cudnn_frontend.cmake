# cudnn-frontend is only headers, which NVIDIA publishes in a Python wheel. Set
# TARN_CUDNN_FRONTEND_DIR to the folder of cudnn_frontend.h to use a copy that you have.
set(cudnn_frontend_version 1.35.1)
if(NOT TARN_CUDNN_FRONTEND_DIR)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/cudnn-frontend-${cudnn_frontend_version})
  set(TARN_CUDNN_FRONTEND_DIR ${folder}/include)
  if(NOT EXISTS ${TARN_CUDNN_FRONTEND_DIR}/cudnn_frontend.h)
    message(STATUS "Downloading cudnn-frontend ${cudnn_frontend_version}")
    # The headers are the same in every wheel, so ask for one that is sure to exist.
    execute_process(COMMAND python3 -m pip download --quiet --no-deps --dest ${folder}
      --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64
      nvidia-cudnn-frontend==${cudnn_frontend_version} RESULT_VARIABLE failure)
    if(failure)
      message(FATAL_ERROR "pip could not download cudnn-frontend. Install python3-pip, or set "
        "TARN_CUDNN_FRONTEND_DIR to its headers, or set TARN_WITH_CUDNN=OFF.")
    endif()
    file(GLOB wheel ${folder}/*.whl)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${folder} PATTERNS include/*)
    file(REMOVE ${wheel})
  endif()
endif()
