kgen_component(harness USES kgen_ir kgen_runtime_static)
