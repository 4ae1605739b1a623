kgen_need(KGEN_BOOST_INCLUDE path boost/beast/version.hpp libboost-dev)

# `serve` is one of kgen-infer's commands, and shares their flags.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(kgen_infer_commands PRIVATE ${sources})
target_include_directories(kgen_infer_commands SYSTEM PRIVATE ${KGEN_BOOST_INCLUDE})
