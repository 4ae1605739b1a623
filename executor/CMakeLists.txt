kgen_need(KGEN_PCRE2_INCLUDE path pcre2.h libpcre2-dev)
kgen_need(KGEN_PCRE2_LIBRARY library pcre2-8 libpcre2-dev)

# As with the runtime, the same objects go into our own programs and into the shared library.
kgen_component(executor USES kgen_runtime_static ${KGEN_PCRE2_LIBRARY})
target_include_directories(kgen_executor PUBLIC include)
target_include_directories(kgen_executor SYSTEM PUBLIC ${KGEN_JSON_INCLUDE} PRIVATE ${KGEN_PCRE2_INCLUDE})

add_library(kgen_infer SHARED $<TARGET_OBJECTS:kgen_executor>)
add_library(kgen::infer ALIAS kgen_infer)
target_link_libraries(kgen_infer PUBLIC kgen_runtime PRIVATE kgen_formats ${KGEN_PCRE2_LIBRARY})
target_include_directories(kgen_infer PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_options(kgen_infer PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map)
set_target_properties(kgen_infer PROPERTIES EXPORT_NAME infer VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX
                                            INSTALL_RPATH $ORIGIN)
