gw_add_layer(gw_graphs)
target_link_libraries(gw_graphs PUBLIC gw_codelets gw_topology)
