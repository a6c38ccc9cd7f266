# These link the layers and not the shared library, to reach the hash and the file's seal.
add_library(gw_checkpoint_model STATIC model.c ${GW_HARNESS})
target_link_libraries(gw_checkpoint_model PUBLIC gw_api PkgConfig::CMOCKA)

gw_test_program(test_checkpoint_resume SOURCES resume.c LIBRARIES gw_checkpoint_model)
gw_mpi_test(checkpoint_resume 4 $<TARGET_FILE:test_checkpoint_resume> multiple)

foreach(name refusals killed)
  gw_test_program(test_checkpoint_${name} SOURCES ${name}.c faults.c LIBRARIES gw_checkpoint_model)
  target_link_options(test_checkpoint_${name} PRIVATE
    LINKER:--wrap=ftruncate,--wrap=pwrite,--wrap=pread,--wrap=fsync,--wrap=renameat)
endforeach()
gw_mpi_test(checkpoint_refusals 3 $<TARGET_FILE:test_checkpoint_refusals>)

gw_mpi_test(checkpoint_killed 2 $<TARGET_FILE:test_checkpoint_killed> plain victim)
gw_mpi_test(checkpoint_killed_resumes 2 $<TARGET_FILE:test_checkpoint_killed> plain heir)
set_tests_properties(checkpoint_killed PROPERTIES
  FIXTURES_SETUP killed_save PASS_REGULAR_EXPRESSION "killed after the calls twww")
set_tests_properties(checkpoint_killed_resumes PROPERTIES FIXTURES_REQUIRED killed_save)

gw_test_program(test_checkpoint_exported SOURCES exported.c LIBRARIES gw_checkpoint_model)
gw_mpi_test(checkpoint_exported 3 $<TARGET_FILE:test_checkpoint_exported> multiple)

gw_test_program(test_checkpoint_local SOURCES local.c ../sync/replica.c
                LIBRARIES gw_checkpoint_model)
gw_mpi_test(checkpoint_local 4 $<TARGET_FILE:test_checkpoint_local> multiple)
