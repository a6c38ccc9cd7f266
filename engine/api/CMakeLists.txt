gw_add_layer(gw_api)
target_include_directories(gw_api SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(gw_api PUBLIC gw_runtime PkgConfig::JANSSON)
