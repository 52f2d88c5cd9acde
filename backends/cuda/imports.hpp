#pragma once

// NVIDIA's libraries are loaded when they are first called, so that a program starts on a machine
// that lacks them. Within tarn::cuda, the names below hide the declarations of CUDA's headers.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>

namespace tarn::cuda {

struct Library {
  /// "cudart" and 13 for libcudart.so.13.
  const char* name;
  int version;
};

/// Both throw Unsupported if the library cannot be loaded.
void* open_library(const Library& library);
void* find_symbol(const Library& library, const char* symbol);

template <std::size_t Size>
struct Symbol {
  constexpr Symbol(const char (&name)[Size]) { std::copy_n(name, Size, text); }
  char text[Size]{};
};

template <const Library& From, Symbol Name, class Signature>
struct Import;

template <const Library& From, Symbol Name, class Result, class... Arguments>
struct Import<From, Name, Result(Arguments...)> {
  static Result call(Arguments... arguments) {
    static auto* const function =
        reinterpret_cast<Result (*)(Arguments...)>(find_symbol(From, Name.text));
    return function(arguments...);
  }
};

// Two steps, because CUDA's headers rename some functions with macros.
#define TARN_IMPORT_AS_IS(library, name) \
  inline constexpr auto name = &Import<library, #name, decltype(::name)>::call
#define TARN_IMPORT(library, name) TARN_IMPORT_AS_IS(library, name)

inline constexpr Library driver{"cuda", 1};
TARN_IMPORT(driver, cuCtxGetCurrent);
TARN_IMPORT(driver, cuCtxGetDevice);
TARN_IMPORT(driver, cuCtxSetCurrent);
TARN_IMPORT(driver, cuDevicePrimaryCtxRetain);
TARN_IMPORT(driver, cuGetErrorString);

inline constexpr Library runtime{"cudart", CUDART_VERSION / 1000};
TARN_IMPORT(runtime, cudaEventCreate);
TARN_IMPORT(runtime, cudaEventCreateWithFlags);
TARN_IMPORT(runtime, cudaEventDestroy);
TARN_IMPORT(runtime, cudaEventElapsedTime);
TARN_IMPORT(runtime, cudaEventRecord);
TARN_IMPORT(runtime, cudaEventSynchronize);
TARN_IMPORT(runtime, cudaFree);
TARN_IMPORT(runtime, cudaFreeAsync);
TARN_IMPORT(runtime, cudaFuncGetAttributes);
TARN_IMPORT(runtime, cudaFuncSetAttribute);
TARN_IMPORT(runtime, cudaGetDeviceCount);
TARN_IMPORT(runtime, cudaGetDeviceProperties);
TARN_IMPORT(runtime, cudaGetErrorString);
TARN_IMPORT(runtime, cudaGetLastError);
TARN_IMPORT(runtime, cudaGraphDestroy);
TARN_IMPORT(runtime, cudaGraphExecDestroy);
TARN_IMPORT(runtime, cudaGraphInstantiate);
TARN_IMPORT(runtime, cudaGraphLaunch);
TARN_IMPORT(runtime, cudaGraphRetainUserObject);
TARN_IMPORT(runtime, cudaLaunchKernelExC);
TARN_IMPORT(runtime, cudaLibraryGetKernel);
TARN_IMPORT(runtime, cudaLibraryLoadData);
TARN_IMPORT(runtime, cudaMalloc);
TARN_IMPORT(runtime, cudaMallocAsync);
TARN_IMPORT(runtime, cudaMemGetInfo);
TARN_IMPORT(runtime, cudaMemcpyAsync);
TARN_IMPORT(runtime, cudaMemsetAsync);
TARN_IMPORT(runtime, cudaStreamBeginCapture);
TARN_IMPORT(runtime, cudaStreamCreate);
TARN_IMPORT(runtime, cudaStreamCreateWithFlags);
TARN_IMPORT(runtime, cudaStreamDestroy);
TARN_IMPORT(runtime, cudaStreamEndCapture);
TARN_IMPORT(runtime, cudaStreamGetCaptureInfo);
TARN_IMPORT(runtime, cudaStreamSynchronize);
TARN_IMPORT(runtime, cudaStreamUpdateCaptureDependencies);
TARN_IMPORT(runtime, cudaStreamWaitEvent);
TARN_IMPORT(runtime, cudaThreadExchangeStreamCaptureMode);
TARN_IMPORT(runtime, cudaUserObjectCreate);

}  // namespace tarn::cuda
