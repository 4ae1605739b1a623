# The same objects twice: linked into our own programs, and as the shared library that users' programs load.
kgen_component(runtime_static USES kgen_formats ${CMAKE_DL_LIBS})
target_include_directories(kgen_runtime_static PUBLIC include)
set_source_files_properties(driver.cpp PROPERTIES COMPILE_DEFINITIONS KGEN_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")

add_library(kgen_runtime SHARED $<TARGET_OBJECTS:kgen_runtime_static>)
add_library(kgen::runtime ALIAS kgen_runtime)
target_link_libraries(kgen_runtime PRIVATE kgen_formats ${CMAKE_DL_LIBS})
target_include_directories(kgen_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(kgen_runtime PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(kgen_runtime PROPERTIES OUTPUT_NAME kgen EXPORT_NAME runtime VERSION ${PROJECT_VERSION} SOVERSION 0
                                              LINKER_LANGUAGE CXX)
