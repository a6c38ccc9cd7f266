# These link the layers and not the shared library, to reach the hash and the file's seal.
add_library(gw_checkpoint_model STATIC model.c ../mpi/harness.c)
target_link_libraries(gw_checkpoint_model PUBLIC gw_api PkgConfig::CMOCKA)

gw_test_program(test_checkpoint_resume SOURCES resume.c LIBRARIES gw_checkpoint_model)
gw_mpi_test(checkpoint_resume 4 $<TARGET_FILE:test_checkpoint_resume> multiple)
