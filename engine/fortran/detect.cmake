# Sets GW_HAVE_FORTRAN, and enables the language if it is true.
include(CheckLanguage)

set(GW_HAVE_FORTRAN OFF)
if(GRADWEAVE_FORTRAN AND NOT SKBUILD) # A wheel has no use for it.
  check_language(Fortran)
endif()
if(GRADWEAVE_FORTRAN AND CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  find_package(MPI 3 QUIET COMPONENTS C OPTIONAL_COMPONENTS Fortran)
  # Array descriptors differ between compilers, so the header must be this one's.
  execute_process(COMMAND ${CMAKE_Fortran_COMPILER} -print-file-name=include
                  OUTPUT_VARIABLE own_headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_file(GW_FORTRAN_BINDING ISO_Fortran_binding.h NO_DEFAULT_PATH
            HINTS ${own_headers} ${CMAKE_Fortran_IMPLICIT_INCLUDE_DIRECTORIES})
  # GNU Fortran's descriptors for C were rewritten for version 12.
  if(MPI_Fortran_HAVE_F08_MODULE AND GW_FORTRAN_BINDING AND
     NOT (CMAKE_Fortran_COMPILER_ID STREQUAL "GNU" AND CMAKE_Fortran_COMPILER_VERSION VERSION_LESS 12))
    set(GW_HAVE_FORTRAN ON)
  endif()
endif()
message(STATUS "Fortran module: ${GW_HAVE_FORTRAN}")

# Replaces this folder's warnings, which are C's, with Fortran's. They are its linter.
macro(gw_use_fortran_warnings)
  get_directory_property(c_options COMPILE_OPTIONS)
  set(warnings ${c_options})
  list(FILTER c_options EXCLUDE REGEX "^-W")
  list(FILTER warnings INCLUDE REGEX "^-W")
  list(TRANSFORM warnings REPLACE ".+" "$<$<COMPILE_LANGUAGE:C>:\\0>")
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${c_options};${warnings}")
  foreach(option -std=f2018 -Wall -Wextra -Wpedantic -Wimplicit-interface -Wimplicit-procedure
                 -ffree-line-length-100 -frecursive)
    add_compile_options($<$<COMPILE_LANG_AND_ID:Fortran,GNU>:${option}>)
  endforeach()
endmacro()
