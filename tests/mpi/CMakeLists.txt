add_library(gw_mpi_harness STATIC harness.c)
target_include_directories(gw_mpi_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gw_mpi_harness PUBLIC gradweave PkgConfig::CMOCKA m)
