# A user's project with one language: -DLANGUAGE=C -DSOURCE=sum.c, or CXX and sum.cpp.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES ${LANGUAGE})

find_package(gradweave 0.1 REQUIRED)
add_executable(sum ${SOURCE})
target_link_libraries(sum PRIVATE gradweave::gradweave)

# A StarPU program needs no other package.
if(LANGUAGE STREQUAL "C")
  add_executable(tasks tasks.c)
  target_link_libraries(tasks PRIVATE gradweave::gradweave)
endif()
