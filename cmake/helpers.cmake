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
