gw_add_layer(gw_api)
target_link_libraries(gw_api PUBLIC gw_runtime)
