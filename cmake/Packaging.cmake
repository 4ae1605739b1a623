# What `cmake --install`, CPack and the wheel hold. No installed file names the prefix, so the tree may be moved.

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kgen)
if(SKBUILD)
  # A wheel has no symbolic links.
  set_property(TARGET kgen_runtime kgen_infer PROPERTY VERSION)
  set_property(TARGET kgen_runtime kgen_infer PROPERTY SOVERSION)
endif()

install(TARGETS kgen_runtime EXPORT kgenRuntimeTargets COMPONENT runtime)
install(TARGETS kgen_sim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
install(DIRECTORY runtime/include/ TYPE INCLUDE COMPONENT runtime)
if(KGEN_BUILD_EXECUTOR)
  install(TARGETS kgen_infer EXPORT kgenRuntimeTargets COMPONENT runtime)
  install(TARGETS kgen-infer COMPONENT runtime)
  install(DIRECTORY executor/include/ TYPE INCLUDE COMPONENT runtime)
endif()
install(EXPORT kgenRuntimeTargets NAMESPACE kgen:: DESTINATION ${package_folder} COMPONENT runtime)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(kgenConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/kgenConfig.cmake cmake/kgenAddKernels.cmake ${PROJECT_BINARY_DIR}/kgenConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT runtime)

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/kgen.pc.in kgen.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kgen.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT runtime)
install(FILES LICENSE NOTICE TYPE DOC COMPONENT runtime)

if(KGEN_BUILD_COMPILER)
  install(TARGETS kgen EXPORT kgenCompilerTargets COMPONENT compiler)
  install(EXPORT kgenCompilerTargets NAMESPACE kgen:: DESTINATION ${package_folder} COMPONENT compiler)
endif()

# All that an installation needs, without the tests.
set(installed kgen_runtime kgen_sim kgen_infer kgen-infer kgen)
add_custom_target(kgen_installed)
foreach(target IN LISTS installed)
  if(TARGET ${target})
    add_dependencies(kgen_installed ${target})
  endif()
endforeach()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The kgen maintainers")
set(CPACK_PACKAGE_FILE_NAME kgen-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
include(CPack)
