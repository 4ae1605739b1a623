# `kgen run` has these commands too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(kgen_infer_commands STATIC ${sources})
target_link_libraries(kgen_infer_commands PUBLIC kgen_executor kgen_cli)

add_executable(kgen-infer main.cpp)
target_link_libraries(kgen-infer PRIVATE kgen_infer_commands)
add_dependencies(kgen-infer kgen_sim)
