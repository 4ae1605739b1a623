# find_package(kgen) gives kgen::runtime and kgen_add_kernels, and kgen::kgen where the compiler is installed.
include("${CMAKE_CURRENT_LIST_DIR}/kgenRuntimeTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/kgenCompilerTargets.cmake" OPTIONAL)
include("${CMAKE_CURRENT_LIST_DIR}/kgenAddKernels.cmake")
