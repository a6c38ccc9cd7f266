# The public objects.
gw_add_layer(gw_api collectives/*.c sync/*.c table/*.c pipeline/*.c)
target_link_libraries(gw_api PUBLIC gw_checkpoint MPI::MPI_C)

# The shared library: every layer, with only the public calls exported.
set(layers gw_api gw_checkpoint gw_runtime gw_comm gw_transport gw_cuda gw_graphs gw_codelets
           gw_topology gw_base)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(gradweave SHARED ${objects})
add_library(gradweave::gradweave ALIAS gradweave)
set_target_properties(gradweave PROPERTIES SOVERSION 1)
target_include_directories(gradweave PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# MPI_Finalize() calls into it, even after a dlclose().
target_link_options(gradweave PRIVATE LINKER:-z,nodelete)
# Linking the top layer adds no code, only the libraries that the layers need.
target_link_libraries(gradweave PUBLIC $<BUILD_INTERFACE:MPI::MPI_C> PRIVATE gw_api)

install(TARGETS gradweave EXPORT gradweave-targets)
install(DIRECTORY include/ TYPE INCLUDE)
add_subdirectory(package)
