kgen_component(ir USES kgen_formats)

# `import "nn.kg"` and the architectures need no files at run time, since their text is part of the program.
file(GLOB library_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/models/*.kg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library_files})
set(entries "")
foreach(path IN LISTS library_files)
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"kg(${text})kg\"},\n")
endforeach()
file(CONFIGURE OUTPUT built_in_library.h @ONLY
     CONTENT "#pragma once\nconstexpr std::pair<const char*, const char*> kBuiltInFiles[] = {\n@entries@};\n")
target_include_directories(kgen_ir PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
