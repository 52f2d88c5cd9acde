# Publishes a folder of headers, in the build tree and once installed.
function(tarn_public_headers target folder)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(TARN_INSTALL)
    install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endfunction()

# Lets `target` include each file as a string literal: "NAME.inc" for the file NAME.
function(tarn_embed target)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  foreach(file ${ARGN})
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${folder}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  target_include_directories(${target} PRIVATE ${folder})
endfunction()

# Links libraries, as targets or files, that Tarn's public headers do not mention. The installed
# package asks for these very files, so it does not matter which versions a user's project finds.
function(tarn_link_private)
  foreach(library ${ARGN})
    target_link_libraries(tarn PRIVATE $<BUILD_INTERFACE:${library}>)
    set(file ${library})
    if(NOT TARN_INSTALL)
      continue()
    elseif(TARGET ${library})
      get_target_property(imported ${library} IMPORTED)
      if(NOT imported)
        continue()
      endif()
      get_target_property(file ${library} LOCATION)
    endif()
    # A shared library goes by its soname, which stays the same across compatible updates.
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${file} OUTPUT_VARIABLE headers ERROR_QUIET)
    if(headers MATCHES "SONAME +([^\n]+)")
      cmake_path(REPLACE_FILENAME file ${CMAKE_MATCH_1})
    endif()
    set_property(TARGET tarn APPEND PROPERTY private_files ${file})
  endforeach()
endfunction()

# Compiles a target's files a folder at a time. Most of a file's time goes to headers and templates
# that its neighbours share. CMake leaves out the files that have options of their own.
function(tarn_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TARN_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(root ${target} SOURCE_DIR)
  foreach(file ${sources})
    cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY ${root})
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
    cmake_path(GET folder PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${file} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # GCC takes an included source for a header, in which an unnamed namespace would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()
