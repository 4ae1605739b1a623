find_package(GTest)
if(NOT TARGET GTest::gmock_main)
  message(FATAL_ERROR "The tests need GoogleTest. On Debian or Ubuntu: apt-get install libgmock-dev. Or set KGEN_BUILD_TESTS=OFF.")
endif()

# Tests spend their time in the libraries, and compile in half the time unoptimised.
set(test_options -O0 -DKGEN_PRECOMPILE_GMOCK)
kgen_precompile(kgen_test_precompiled OPTIONS ${test_options} USES GTest::gmock)

add_library(kgen_test_common STATIC common/tool.cpp common/random_program.cpp)
target_compile_options(kgen_test_common PRIVATE ${test_options})
add_dependencies(kgen_test_common kgen_test_precompiled)
target_link_libraries(kgen_test_common PUBLIC kgen_runtime_static GTest::gmock_main)
target_compile_definitions(kgen_test_common PRIVATE KGEN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

set(KGEN_TEST_CACHE ${CMAKE_CURRENT_BINARY_DIR}/cache CACHE PATH "Where the tests keep the kernels that they compile")
set(test_environment KGEN_CACHE_DIR=${KGEN_TEST_CACHE})
if(KGEN_EXECUTABLE)
  list(APPEND test_environment KGEN_EXECUTABLE=${KGEN_EXECUTABLE})
endif()

include(GoogleTest)

# kgen_test_program(NAME FOLDERS folder... USES target...)
function(kgen_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;USES")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE kgen_test_common ${arg_USES})
  target_compile_options(${name} PRIVATE ${test_options})
  kgen_precompile_for_sanitizers(${name})
  add_dependencies(${name} kgen_sim kgen_test_precompiled)
  set_property(TARGET ${name} PROPERTY CROSSCOMPILING_EMULATOR ${CMAKE_COMMAND} -E env ${test_environment})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 1500)
endfunction()

# Without the compiler this one uses KGEN_EXECUTABLE, which is how it runs under the sanitizers.
kgen_test_program(kgen_runtime_tests FOLDERS unit/runtime gpu/runtime)

find_path(KGEN_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(KGEN_CUDA_INCLUDE)
  target_include_directories(kgen_runtime_tests SYSTEM PRIVATE ${KGEN_CUDA_INCLUDE})
endif()

if(KGEN_BUILD_EXECUTOR)
  kgen_test_program(kgen_executor_tests FOLDERS unit/executor USES kgen_executor)
endif()

if(KGEN_BUILD_COMPILER)
  kgen_test_program(kgen_kernel_tests FOLDERS gpu/kernels USES kgen_harness)
  kgen_test_program(kgen_compiler_tests FOLDERS unit/compiler USES kgen_compiler kgen_harness)
  add_subdirectory(lit)
endif()

set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/order.cmake)
