# kgen_add_kernels(NAME SOURCES file... [TARGETS target...] [DEFINES NAME=VALUE...] [INCLUDES folder...]
#                  [TUNING file] [MIN_DRIVER driver])
#
# Makes the static library NAME, with the kernels' bundle embedded and the header NAME.h.

cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.25)

function(kgen_add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TUNING;MIN_DRIVER" "SOURCES;TARGETS;DEFINES;INCLUDES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "kgen_add_kernels(${name} ${arg_UNPARSED_ARGUMENTS} ...): write "
                        "kgen_add_kernels(${name} SOURCES file.kg [TARGETS sm_80 sm_90])")
  endif()
  if(KGEN_EXECUTABLE)
    set(kgen "${KGEN_EXECUTABLE}")
  elseif(TARGET kgen::kgen AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
    set(kgen kgen::kgen)
  else()
    message(FATAL_ERROR "kgen_add_kernels(${name}) needs a kgen that runs on this host. Set KGEN_EXECUTABLE to one.")
  endif()

  if(NOT arg_TARGETS AND CMAKE_CUDA_ARCHITECTURES)
    set(arg_TARGETS ${CMAKE_CUDA_ARCHITECTURES})
    # enable_language(CUDA) fills this in with nvcc's default, which may be older than any target of kgen's.
    list(FILTER arg_TARGETS EXCLUDE REGEX "^[2-5][0-9](-real|-virtual)?$")
    if(NOT arg_TARGETS STREQUAL CMAKE_CUDA_ARCHITECTURES)
      message(STATUS "kgen_add_kernels(${name}): leaving out the architectures below 60")
    endif()
  endif()
  if(NOT arg_TARGETS)
    set(arg_TARGETS all)
  endif()
  list(JOIN arg_TARGETS "," targets)

  set(inputs "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    list(APPEND inputs "${source}")
  endforeach()
  set(flags ${inputs} --target "${targets}")
  foreach(define IN LISTS arg_DEFINES)
    list(APPEND flags -D "${define}")
  endforeach()
  foreach(folder IN LISTS arg_INCLUDES)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    list(APPEND flags -I "${folder}")
  endforeach()
  if(arg_TUNING)
    cmake_path(ABSOLUTE_PATH arg_TUNING NORMALIZE)
    list(APPEND flags --tuning "${arg_TUNING}")
    list(APPEND inputs "${arg_TUNING}")
  endif()
  if(arg_MIN_DRIVER)
    list(APPEND flags --min-driver "${arg_MIN_DRIVER}")
  endif()

  string(MAKE_C_IDENTIFIER "${name}" prefix)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/kgen_generated/${name}")
  set(code "${folder}/${name}.cpp")
  if(CMAKE_C_COMPILER_LOADED)
    set(code "${folder}/${name}.c")
  endif()
  # Only CUDA sources include other files. The rest do without a depfile, which cannot hold every folder's name.
  set(depfile "")
  if(inputs MATCHES "\\.[cC][uU](;|$)")
    list(APPEND flags --depfile "${folder}/${name}.d")
    set(depfile DEPFILE "${folder}/${name}.d")
  endif()
  add_custom_command(
    OUTPUT "${code}" "${folder}/${name}.h"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${kgen}" compile ${flags} --emit c --name ${prefix} -o "${code}"
    DEPENDS "${kgen}" ${inputs}
    ${depfile}
    COMMENT "Compiling the kernels of ${name}"
    VERBATIM)
  add_library(${name} STATIC "${code}" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${name} PUBLIC kgen::runtime)
endfunction()

cmake_policy(POP)
