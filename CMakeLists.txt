cmake_minimum_required(VERSION 3.18)

file(STRINGS engine/include/gradweave/core.h version_lines REGEX "#define GW_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(gradweave VERSION ${version} LANGUAGES C
        DESCRIPTION "Gradient exchange as StarPU task graphs")

option(GRADWEAVE_TESTS "Build the tests, if cmocka is found" ON)
option(GRADWEAVE_EXAMPLES "Build the examples" ON)
option(GRADWEAVE_WERROR "Treat warnings as errors" OFF)
set(GRADWEAVE_CUDA AUTO CACHE STRING "GPU buffers: ON, OFF, or AUTO for on if StarPU has CUDA")
set(GRADWEAVE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -Wstrict-prototypes -Wno-missing-field-initializers
                    $<$<BOOL:${GRADWEAVE_WERROR}>:-Werror>)
if(GRADWEAVE_SANITIZE)
  add_compile_options(-fsanitize=${GRADWEAVE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GRADWEAVE_SANITIZE})
endif()

# An install can be moved, and still finds a StarPU or an MPI outside the system's folders.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
list(APPEND CMAKE_INSTALL_RPATH $ORIGIN/${bin_to_lib})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI 3 REQUIRED COMPONENTS C)
pkg_search_module(STARPU REQUIRED IMPORTED_TARGET starpu-1.4 starpu-1.3)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
include(codelets/cuda/detect.cmake)

# A layer is every C file of its folder.
function(gw_add_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(${name} STATIC ${sources})
endfunction()

function(gw_add_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# Each layer may use only those before it.
add_subdirectory(engine/base)
add_subdirectory(topology)
add_subdirectory(codelets)
if(GW_HAVE_CUDA)
  add_subdirectory(codelets/cuda)
endif()
add_subdirectory(graphs)
add_subdirectory(engine/runtime)
add_subdirectory(engine/api)
add_subdirectory(engine)
add_subdirectory(engine/cli)
if(SKBUILD)
  add_subdirectory(engine/python)
endif()

if(GRADWEAVE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GRADWEAVE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
