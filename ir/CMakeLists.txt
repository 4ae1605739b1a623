kgen_component(ir USES kgen_formats)

# `import "nn.kg"` needs no file at run time, since the library's text is part of the program.
set(library_file ${PROJECT_SOURCE_DIR}/models/nn.kg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library_file})
file(READ ${library_file} library_text)
file(CONFIGURE OUTPUT built_in_library.h @ONLY
     CONTENT "#pragma once\nconstexpr const char* kBuiltInLibrary = R\"kg(@library_text@)kg\";\n")
target_include_directories(kgen_ir PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
