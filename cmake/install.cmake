include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tarn)
get_target_property(tarn_type tarn TYPE)
get_target_property(tarn_private_files tarn private_files)
list(TRANSFORM tarn_private_files REPLACE "^(.+)$" [["\1"]])
list(JOIN tarn_private_files " " tarn_private_files)

# CMake pads a search path that it must rewrite on installing. The empty entries would make a program
# in the build folder load libraries from the current folder. So one path serves in both places.
set(search_path BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set_target_properties(tarn tarn_conformance PROPERTIES ${search_path}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS tarn tarn_conformance EXPORT tarn-targets)
install(EXPORT tarn-targets NAMESPACE tarn:: DESTINATION ${package_folder})

if(TARN_BUILD_CLI)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(tarn_cli PROPERTIES ${search_path})
  set_property(TARGET tarn_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS tarn_cli)
endif()

configure_package_config_file(cmake/tarn-config.cmake.in tarn-config.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(tarn-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tarn-config.cmake ${PROJECT_BINARY_DIR}/tarn-config-version.cmake
  DESTINATION ${package_folder})
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/tarn)
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tarn)
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tarn)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_CONTACT "Tarn maintainers")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  # The command links all the libraries that a user's program does, so its needs are the package's.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS g++)
  include(CPack)
endif()
