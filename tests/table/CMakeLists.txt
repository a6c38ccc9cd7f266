add_library(gw_table_model STATIC model.c)
target_link_libraries(gw_table_model PUBLIC gw_graphs PkgConfig::CMOCKA)

gw_test(table_kernels SOURCES kernels.c LIBRARIES gw_table_model)
gw_test(table_graph SOURCES graph.c LIBRARIES gw_table_model)

# The model is internal, so this links the layers and not the shared library.
gw_test_program(test_table_calls SOURCES calls.c refusals.c requests.c files.c ../mpi/harness.c
                LIBRARIES gw_api gw_table_model)
foreach(job 5:plain:1 2:multiple:3)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts ranks level threads)
  gw_mpi_test(table_calls_${ranks} ${ranks} $<TARGET_FILE:test_table_calls> ${level})
  set_property(TEST table_calls_${ranks} APPEND PROPERTY ENVIRONMENT
               GRADWEAVE_OPTIONS=threads=${threads})
endforeach()
