find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_path(TARN_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# nanobind's own sources are compiled here too.
add_compile_options(-Wno-shadow)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  src/arrays.cpp src/layers.cpp src/model.cpp src/module.cpp src/signature.cpp)
target_include_directories(_core SYSTEM PRIVATE ${TARN_DLPACK_INCLUDE_DIR})
target_link_libraries(_core PRIVATE tarn_commands)
# Other extensions may hold other versions of the same libraries.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS _core DESTINATION tarn)
  # auditwheel renames the libraries that it adds. This one keeps its name, so that PyTorch and Tarn
  # share whichever copy is loaded first, and with it one team of threads.
  if(OpenMP_gomp_LIBRARY)
    file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
    install(FILES ${gomp} DESTINATION tarn RENAME libgomp.so.1)
  endif()
endif()
