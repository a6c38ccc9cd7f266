# The command holds its own copy of the layers, so it runs from wherever it is installed.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(gradweave_cli ${sources})
set_target_properties(gradweave_cli PROPERTIES OUTPUT_NAME gradweave INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(gradweave_cli PRIVATE gw_api PkgConfig::JANSSON)
install(TARGETS gradweave_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
