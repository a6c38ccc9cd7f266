gw_add_layer(gw_comm)
target_link_libraries(gw_comm PUBLIC gw_transport)
