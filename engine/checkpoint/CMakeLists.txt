gw_add_layer(gw_checkpoint)
target_include_directories(gw_checkpoint SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(gw_checkpoint PUBLIC gw_runtime PkgConfig::JANSSON)
