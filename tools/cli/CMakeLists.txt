kgen_need(KGEN_CLI11_INCLUDE path CLI/CLI.hpp libcli11-dev)
kgen_need(KGEN_JSON_INCLUDE path nlohmann/json.hpp nlohmann-json3-dev)
kgen_component(cli USES kgen_runtime_static)
target_include_directories(kgen_cli SYSTEM PUBLIC ${KGEN_CLI11_INCLUDE} ${KGEN_JSON_INCLUDE})
