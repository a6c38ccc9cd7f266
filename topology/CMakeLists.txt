gw_add_layer(gw_topology)
target_link_libraries(gw_topology PUBLIC gw_base PRIVATE PkgConfig::HWLOC m)
