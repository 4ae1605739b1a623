kgen_component(sim_static USES kgen_targets)
# The interpreter is too slow without optimisation, whatever the build type. Registers are read as several types.
if(KGEN_SANITIZE)
  target_compile_options(kgen_sim_static PRIVATE -fno-strict-aliasing -O1)
else()
  target_compile_options(kgen_sim_static PRIVATE -fno-strict-aliasing -O2)
  set(vector_options -O3)
endif()
set_property(TARGET kgen_sim_static PROPERTY KGEN_NO_PRECOMPILED_HEADER ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND vector_options -mavx2 -mfma)
endif()
set_source_files_properties(ops_vector.cpp ops_collective.cpp ops_warpgroup.cpp warp.cpp
                            PROPERTIES COMPILE_OPTIONS "${vector_options}" SKIP_PRECOMPILE_HEADERS ON)

add_library(kgen_sim MODULE $<TARGET_OBJECTS:kgen_sim_static>)
target_link_libraries(kgen_sim PRIVATE kgen_targets)
# Its own calls must not reach a real driver that is loaded beside it.
target_link_options(kgen_sim PRIVATE LINKER:-Bsymbolic)
set_target_properties(kgen_sim PROPERTIES LINKER_LANGUAGE CXX)
