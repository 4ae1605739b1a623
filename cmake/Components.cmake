# How this project builds its own parts. Each folder is one target, so the linker enforces who may use whom.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_package(Threads REQUIRED)

find_program(KGEN_CCACHE ccache)
if(KGEN_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${KGEN_CCACHE})
endif()

# kgen_need(VARIABLE path|library NAME DEBIAN_PACKAGE): finds a header or a library, or says what to install.
function(kgen_need variable kind name package)
  if(kind STREQUAL "path")
    find_path(${variable} ${name})
  else()
    find_library(${variable} NAMES lib${name}.a ${name})
  endif()
  if(NOT ${variable})
    message(FATAL_ERROR "kgen needs ${name}. On Debian or Ubuntu: apt-get install ${package}")
  endif()
endfunction()

kgen_need(KGEN_FMT_INCLUDE path fmt/core.h libfmt-dev)
kgen_need(KGEN_XXHASH_INCLUDE path xxhash.h libxxhash-dev)
kgen_need(KGEN_ZSTD_INCLUDE path zstd.h libzstd-dev)
kgen_need(KGEN_ZSTD_LIBRARY library zstd libzstd-dev)

add_library(kgen_flags INTERFACE)
target_include_directories(kgen_flags INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(kgen_flags SYSTEM INTERFACE ${KGEN_FMT_INCLUDE} ${KGEN_XXHASH_INCLUDE} ${KGEN_ZSTD_INCLUDE})
target_compile_definitions(kgen_flags INTERFACE KGEN_VERSION_TEXT="${PROJECT_VERSION}")
# Designated initialisers leave fields out on purpose. Contraction would make the reference depend on the host.
target_compile_options(kgen_flags INTERFACE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                       -ffunction-sections -fdata-sections $<$<BOOL:${KGEN_WARNINGS_AS_ERRORS}>:-Werror>)
target_link_options(kgen_flags INTERFACE LINKER:--gc-sections LINKER:--as-needed)
target_link_libraries(kgen_flags INTERFACE Threads::Threads)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 warns falsely inside std::string (GCC bug 105329).
  target_compile_options(kgen_flags INTERFACE -Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  target_compile_options(kgen_flags INTERFACE -Wno-unknown-warning-option -Wno-missing-designated-field-initializers)
endif()
if(KGEN_SANITIZE)
  target_compile_options(kgen_flags INTERFACE -fsanitize=${KGEN_SANITIZE} -fno-sanitize-recover=all -g1)
  target_link_options(kgen_flags INTERFACE -fsanitize=${KGEN_SANITIZE})
endif()

# What every target uses: those flags, and the precompiled header, which is itself made with the flags alone.
add_library(kgen_options INTERFACE)
target_link_libraries(kgen_options INTERFACE kgen_flags)
include(${CMAKE_CURRENT_LIST_DIR}/Precompiled.cmake)

# kgen_component(NAME [USES target...]): the static library kgen_NAME, from every .cpp in and below this folder.
function(kgen_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(kgen_${name} STATIC ${sources})
  target_link_libraries(kgen_${name} PUBLIC kgen_options ${arg_USES})
  # Precompiling takes as long as it saves on a handful of sources.
  list(LENGTH sources count)
  if(count GREATER 8)
    kgen_precompile_for_sanitizers(kgen_${name})
  endif()
endfunction()
