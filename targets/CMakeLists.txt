kgen_component(targets USES kgen_support)
