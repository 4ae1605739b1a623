kgen_component(formats USES kgen_targets ${KGEN_ZSTD_LIBRARY})
