kgen_need(KGEN_JSON_INCLUDE path nlohmann/json.hpp nlohmann-json3-dev)
kgen_component(compiler USES kgen_emit_ptx)
target_include_directories(kgen_compiler SYSTEM PUBLIC ${KGEN_JSON_INCLUDE})
# The cache knows a build of kgen by this hash.
target_link_options(kgen_compiler INTERFACE LINKER:--build-id)
