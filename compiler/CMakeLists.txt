kgen_component(compiler USES kgen_emit_ptx)
