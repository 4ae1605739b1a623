kgen_component(ir USES kgen_formats)
