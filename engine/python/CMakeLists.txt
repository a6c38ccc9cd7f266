# The extension module of the Python package, with the library linked into it. pip builds this.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/engine/include/*.h)
set(generator ${CMAKE_CURRENT_SOURCE_DIR}/native/generate.py)
add_custom_command(OUTPUT _native.c
  COMMAND Python::Interpreter ${generator} _native.c
  DEPENDS ${generator} native/exit.h native/mpi_glue.h ${headers})
set_source_files_properties(_native.c PROPERTIES COMPILE_OPTIONS -w)

# The tests link these a second time, with an emulated GPU.
add_library(gw_python_objects OBJECT _native.c native/exit.c native/mpi_glue.c ../mpi/exports.c)
target_compile_definitions(gw_python_objects PRIVATE GW_NO_MPI GW_PY_CUDA=$<BOOL:${GW_HAVE_CUDA}>
                                                     GW_PY_UCX=$<BOOL:${UCX_FOUND}>)
target_link_libraries(gw_python_objects PUBLIC gw_core PRIVATE Python::Module ${CMAKE_DL_LIBS})

add_library(gw_python MODULE)
set_target_properties(gw_python PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3)
target_link_libraries(gw_python PRIVATE gw_python_objects)
# Another extension of the process may link a libgradweave of its own.
target_link_options(gw_python PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS gw_python LIBRARY DESTINATION gradweave COMPONENT python EXCLUDE_FROM_ALL)

# All that links MPI. The extension loads it at the first use.
if(GW_HAVE_MPI)
  add_library(gw_python_mpi MODULE native/mpi_plugin.c ../mpi/create.c ../mpi/imports.c)
  set_target_properties(gw_python_mpi PROPERTIES PREFIX "" OUTPUT_NAME _mpi_plugin)
  target_link_libraries(gw_python_mpi PRIVATE gw_transport_mpi)
  target_link_options(gw_python_mpi PRIVATE LINKER:--exclude-libs,ALL,-Bsymbolic,-z,defs)
  add_dependencies(gw_python gw_python_mpi)
  install(TARGETS gw_python_mpi LIBRARY DESTINATION gradweave COMPONENT python EXCLUDE_FROM_ALL)
endif()
