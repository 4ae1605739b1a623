kgen_component(harness USES kgen_ir kgen_executor)
