execute_process(COMMAND ${KGEN_LLVM_CONFIG} --prefix OUTPUT_VARIABLE llvm OUTPUT_STRIP_TRAILING_WHITESPACE)
find_program(KGEN_LIT lit HINTS ${llvm}/bin)
find_program(KGEN_FILECHECK FileCheck HINTS ${llvm}/bin)
if(NOT KGEN_LIT OR NOT KGEN_FILECHECK)
  message(FATAL_ERROR "The tests need lit and FileCheck. On Debian: apt-get install llvm-22-tools. Or set KGEN_BUILD_TESTS=OFF.")
endif()
cmake_path(GET KGEN_FILECHECK PARENT_PATH tools)

foreach(folder ir llvm ptx errors commands)
  add_test(NAME lit.${folder} COMMAND ${KGEN_LIT} -j 1 -sv --show-unsupported -Dbuild=${PROJECT_BINARY_DIR}
                                      -Dtools=${tools} ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endforeach()
