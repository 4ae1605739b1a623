add_subdirectory(cli)
add_subdirectory(harness)
add_subdirectory(kgen)
