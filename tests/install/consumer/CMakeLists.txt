# A user's project with one language: -DLANGUAGE=C -DSOURCE=sum.c, or CXX and sum.cpp.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES ${LANGUAGE})

find_package(gradweave 0.1 REQUIRED)
add_executable(sum ${SOURCE})
target_link_libraries(sum PRIVATE gradweave::gradweave)
