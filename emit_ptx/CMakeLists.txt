# llvm-config rather than LLVM's CMake package, which fails unless every optional part of LLVM is installed.
find_program(KGEN_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
if(KGEN_LLVM_CONFIG)
  execute_process(COMMAND ${KGEN_LLVM_CONFIG} --version OUTPUT_VARIABLE llvm_version)
endif()
if(NOT llvm_version MATCHES "^22\\.")
  message(FATAL_ERROR "kgen's compiler needs LLVM 22 with its static libraries. On Debian: apt-get install llvm-22-dev; "
                      "elsewhere set KGEN_LLVM_CONFIG. For the runtime alone, set KGEN_BUILD_COMPILER=OFF.")
endif()

function(ask_llvm variable)
  execute_process(COMMAND ${KGEN_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

ask_llvm(llvm_include --includedir)
ask_llvm(llvm_libraries --link-static --libfiles nvptx passes irreader)
kgen_need(KGEN_ZLIB_LIBRARY library z zlib1g-dev)

kgen_component(emit_ptx USES kgen_ir ${CMAKE_DL_LIBS})
target_include_directories(kgen_emit_ptx SYSTEM PRIVATE ${llvm_include})
target_link_libraries(kgen_emit_ptx PRIVATE ${llvm_libraries} ${KGEN_ZLIB_LIBRARY} ${KGEN_ZSTD_LIBRARY})
