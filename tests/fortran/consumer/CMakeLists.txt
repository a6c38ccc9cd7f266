cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES Fortran)

find_package(gradweave REQUIRED)
add_executable(regression regression.f90)
target_link_libraries(regression PRIVATE gradweave::fortran)
