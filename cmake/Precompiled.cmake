# Parses precompiled.h once rather than for each source.
#
# CMake's own precompiled headers put the build folder's path into every command, so ccache could not share objects
# between two builds of one checkout. With GCC the commands name only a relative folder, in which GCC looks for a
# variant that fits its options. Where there is none, it reads the header as text, so only time depends on the search.

# Only Ninja runs every command in the top build folder.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_GENERATOR STREQUAL "Ninja")
  set(KGEN_PRECOMPILED_FOLDER kgen-precompiled)
else()
  set(KGEN_PRECOMPILED_FOLDER "")
endif()

# kgen_precompile(NAME [OPTIONS option...] [USES target...]): the target NAME, which makes one of GCC's variants.
function(kgen_precompile name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OPTIONS;USES")
  if(NOT KGEN_PRECOMPILED_FOLDER)
    add_custom_target(${name})
    return()
  endif()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"cmake/precompiled.h\"\n")
  add_library(${name}_object OBJECT EXCLUDE_FROM_ALL ${source})
  target_compile_options(${name}_object PRIVATE -x c++-header ${arg_OPTIONS})
  target_link_libraries(${name}_object PRIVATE kgen_flags ${arg_USES})
  set_property(TARGET ${name}_object PROPERTY CXX_COMPILER_LAUNCHER "")

  set(variants ${CMAKE_BINARY_DIR}/${KGEN_PRECOMPILED_FOLDER}/cmake/precompiled.h.gch)
  add_custom_command(OUTPUT ${variants}/${name}
                     COMMAND ${CMAKE_COMMAND} -E make_directory ${variants}
                     COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:${name}_object> ${variants}/${name}
                     DEPENDS ${name}_object $<TARGET_OBJECTS:${name}_object> VERBATIM)
  add_custom_target(${name} DEPENDS ${variants}/${name})
endfunction()

# kgen_precompile_for_sanitizers(TARGET): these builds use Clang and share no objects, so CMake's own way serves.
function(kgen_precompile_for_sanitizers target)
  if(KGEN_SANITIZE AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  endif()
endfunction()

if(KGEN_PRECOMPILED_FOLDER)
  # Programs take -fPIC too, to fit the libraries' variant.
  set(use_header -fPIC "SHELL:-iquote ${KGEN_PRECOMPILED_FOLDER}" "SHELL:-include cmake/precompiled.h")
  # GCC accepts a variant that was made with other optimisation options, and then emits other code. A target whose code
  # depends on options of its own sets the property KGEN_NO_PRECOMPILED_HEADER.
  target_compile_options(kgen_options INTERFACE
                         "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:KGEN_NO_PRECOMPILED_HEADER>>>:${use_header}>")
  kgen_precompile(kgen_precompiled)
  add_dependencies(kgen_options kgen_precompiled)
endif()
