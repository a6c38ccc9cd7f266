# A library of its own, so that C programs need no Fortran runtime.
gw_use_fortran_warnings()

# Alone in a folder: the rest of that compiler's headers may not suit the C compiler.
configure_file(${GW_FORTRAN_BINDING} binding/ISO_Fortran_binding.h COPYONLY)

# A target of its own, since MPICH's flags for Fortran would also go to the C compiler.
add_library(gw_fortran_glue OBJECT glue.c)
target_include_directories(gw_fortran_glue SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/binding)
target_link_libraries(gw_fortran_glue PRIVATE gradweave)

set(modules ${CMAKE_CURRENT_BINARY_DIR}/modules)
set(installed_modules ${CMAKE_INSTALL_LIBDIR}/gradweave/fortran)
add_library(gradweave_fortran SHARED base.f90 engine.f90 collectives.f90 sync.f90
                                     table.f90 gradweave.f90)
add_library(gradweave::fortran ALIAS gradweave_fortran)
set_target_properties(gradweave_fortran PROPERTIES EXPORT_NAME fortran
  SOVERSION 1 Fortran_MODULE_DIRECTORY ${modules})
target_include_directories(gradweave_fortran
  INTERFACE $<BUILD_INTERFACE:${modules}> $<INSTALL_INTERFACE:${installed_modules}>)
target_link_libraries(gradweave_fortran
  PUBLIC $<BUILD_INTERFACE:MPI::MPI_Fortran> PRIVATE gw_fortran_glue gradweave)

install(TARGETS gradweave_fortran EXPORT gradweave-targets)
install(DIRECTORY ${modules}/ DESTINATION ${installed_modules})

# MPI's own flags come from its wrapper, mpifort.
configure_file(gradweave-fortran.pc.in gradweave-fortran.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradweave-fortran.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
