file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(gw_cli OBJECT ${sources})
target_link_libraries(gw_cli PUBLIC gw_api PkgConfig::JANSSON)

# The command holds its own copy of the layers, so it runs from wherever it is installed.
add_executable(gradweave_cli)
set_target_properties(gradweave_cli PROPERTIES OUTPUT_NAME gradweave)
target_link_libraries(gradweave_cli PRIVATE gw_cli)
install(TARGETS gradweave_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
