tarn_test_program(ranks command_test.cpp schedule_test.cpp trainer_test.cpp)
add_dependencies(tarn-ranks-tests tarn_cli)
set_source_files_properties(command_test.cpp PROPERTIES COMPILE_DEFINITIONS TARN_CLI="$<TARGET_FILE:tarn_cli>")
tarn_test(ranks.refusals ranks cpu --test-suite=refusals)
tarn_test(ranks.schedule ranks cpu --test-suite=schedule)

find_program(TARN_MPIRUN mpirun)
if(NOT TARN_WITH_MPI OR NOT TARN_MPIRUN)
  message(STATUS "The tests of several ranks need TARN_WITH_MPI and mpirun, and are left out")
  return()
endif()

# Open MPI must agree to run as root, and with more ranks than cores. It never frees all its memory.
set(environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
  OMPI_MCA_btl_vader_single_copy_mechanism=none LSAN_OPTIONS=detect_leaks=0
  TARN_MPIRUN=${TARN_MPIRUN} TARN_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)

function(tarn_ranks_test name device)
  add_test(NAME ranks.${name} COMMAND ${ARGN})
  # Two launchers that start at once can trip over each other's temporary folder.
  set_tests_properties(ranks.${name} PROPERTIES SKIP_RETURN_CODE ${skipped} RESOURCE_LOCK mpirun
    TIMEOUT 600 ENVIRONMENT "${environment};TARN_TEST_DEVICE=${device}")
endfunction()

set(program $<TARGET_FILE:tarn-ranks-tests>)
tarn_ranks_test(command cpu ${program} --test-suite=command)
tarn_ranks_test(cpu-2 cpu ${TARN_MPIRUN} -n 2 ${program} --test-suite=trainer)
tarn_ranks_test(cpu-3 cpu ${TARN_MPIRUN} -n 3 ${program} --test-suite=trainer)
if(TARN_WITH_NCCL)
  tarn_ranks_test(cuda-2 cuda ${TARN_MPIRUN} -n 2 ${program} --test-suite=trainer)
endif()
