add_library(gw_test_vectors STATIC vectors.c)
target_compile_definitions(gw_test_vectors PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(gw_test_vectors PUBLIC PkgConfig::CMOCKA m)
# Headers only, so that a test of the shared library holds no second copy of the last error.
target_include_directories(gw_test_vectors
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/engine/include)

add_library(gw_test_simulation STATIC simulation.c)
target_link_libraries(gw_test_simulation PUBLIC gw_graphs PkgConfig::CMOCKA)

add_library(gw_mpi_harness STATIC ${GW_HARNESS})
target_include_directories(gw_mpi_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gw_mpi_harness PUBLIC gradweave PkgConfig::CMOCKA m)

add_library(gw_test_threads STATIC threads.c)
target_link_libraries(gw_test_threads PUBLIC gw_transport_local PkgConfig::CMOCKA)
