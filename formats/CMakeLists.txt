kgen_need(KGEN_JSON_INCLUDE path nlohmann/json.hpp nlohmann-json3-dev)

kgen_component(formats USES kgen_targets ${KGEN_ZSTD_LIBRARY})
target_include_directories(kgen_formats SYSTEM PRIVATE ${KGEN_JSON_INCLUDE})
