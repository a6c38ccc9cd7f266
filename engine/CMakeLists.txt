# The public objects.
gw_add_layer(gw_core collectives/*.c sync/*.c table/*.c pipeline/*.c)
target_link_libraries(gw_core PUBLIC gw_checkpoint PRIVATE PkgConfig::STARPU)
target_compile_definitions(gw_core PRIVATE GW_NO_MPI)
set(layers gw_core gw_checkpoint gw_runtime gw_comm gw_transport gw_cuda gw_graphs gw_codelets
           gw_topology gw_base)

# All public calls.
if(GW_HAVE_MPI)
  gw_add_layer(gw_api mpi/create.c)
  target_link_libraries(gw_api PUBLIC gw_core gw_transport_mpi)
  list(APPEND layers gw_api gw_transport_mpi)
else()
  add_library(gw_api ALIAS gw_core)
endif()

# The shared library: every layer, with only the public calls exported.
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
target_link_libraries(gradweave PRIVATE gw_api)
if(GW_HAVE_MPI)
  target_link_libraries(gradweave PUBLIC $<BUILD_INTERFACE:MPI::MPI_C>)
else()
  target_compile_definitions(gradweave INTERFACE GW_NO_MPI)
endif()

# For the users of <gradweave/starpu.h>.
target_include_directories(gradweave INTERFACE "$<INSTALL_INTERFACE:${STARPU_INCLUDE_DIRS}>")
foreach(library IN LISTS STARPU_LINK_LIBRARIES)
  target_link_libraries(gradweave INTERFACE $<INSTALL_INTERFACE:${library}>)
endforeach()

install(TARGETS gradweave EXPORT gradweave-targets)
install(DIRECTORY include/ TYPE INCLUDE)
add_subdirectory(package)
