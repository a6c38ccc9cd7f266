gw_add_layer(gw_base)
target_include_directories(gw_base
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine ${PROJECT_SOURCE_DIR}/engine/include)
target_include_directories(gw_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(gw_base PUBLIC Threads::Threads m)
