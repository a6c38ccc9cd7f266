if(NOT GRADWEAVE_EXAMPLES)
  return()
endif()

set(expect ${CMAKE_CURRENT_SOURCE_DIR}/expect)
gw_mpi_test(example_allreduce 3 ${expect} 0 "^rank [0-2]: 2 -2$" $<TARGET_FILE:example_allreduce>)
gw_mpi_test(example_ring 4 ${expect} 0 " to 1\\.5$" $<TARGET_FILE:example_ring>)
gw_mpi_test(example_ring_alone 1 ${expect} 0 " to -?0\\.0$" $<TARGET_FILE:example_ring>)

# The programs of the guides. tests/python/test_guides.py runs those in Python.
gw_mpi_test(example_fit 2 ${expect} 0 "has 1\\.[45]., and the best is 1\\.50$" $<TARGET_FILE:example_fit>)
add_test(NAME example_cluster
         COMMAND sh -c "PATH=\"$0:$PATH\" exec \"$@\"" $<TARGET_FILE_DIR:gradweave_cli>
                 ${expect} 0 "drive.*rank 1 has" ${PROJECT_SOURCE_DIR}/examples/cluster.sh
                 localhost:2 $<TARGET_FILE:example_fit>)
get_test_property(example_fit ENVIRONMENT environment)
set_tests_properties(example_cluster PROPERTIES TIMEOUT 180 LABELS mpi ENVIRONMENT "${environment}")

if(NOT TARGET example_train)
  return()
endif()

gw_test(trainer_parts SOURCES learning.c sample.c LIBRARIES example_learning gw_base)
gw_test_program(make_samples SOURCES make_samples.c sample.c LIBRARIES example_learning gw_base)
add_test(NAME trainer_samples COMMAND make_samples)
set_tests_properties(trainer_samples PROPERTIES FIXTURES_SETUP samples)

set(train $<TARGET_FILE:example_train>)
set(and_another_rank : ${MPIEXEC_NUMPROC_FLAG} 1)

# Only the first rank reports. Guessing would score 10%.
function(trainer_learns name sent)
  set(report "time per step .* sent by rank 0: ${sent} per step.*test accuracy (99|100)\\...%$")
  gw_mpi_test(trainer_${name} 1 ${expect} 0 ${report} ${train} --steps 40 ${ARGN}
              ${and_another_rank} ${expect} 0 ".*" ${train} --steps 40 ${ARGN})
  set_tests_properties(trainer_${name} PROPERTIES FIXTURES_REQUIRED samples)
endfunction()

trainer_learns(plain 7454760 --data plain)
trainer_learns(gzipped_4bit 9[0-9][0-9][0-9][0-9][0-9] --data gzipped --seed 7 --rate 0.02
               codec=4bit staleness=1 lag=bounded nonfinite=skip)

add_test(NAME example_unmodified
         COMMAND sh -c "PATH=\"$0:$PATH\" exec \"$@\"" $<TARGET_FILE_DIR:gradweave_cli>
                 ${expect} 0 "(accuracy (99|100).*served 40 of|served 40 of.*accuracy (99|100))"
                 ${PROJECT_SOURCE_DIR}/examples/unmodified.sh $<TARGET_FILE:example_train_plain>
                 --steps 40 --data plain)
get_test_property(example_cluster ENVIRONMENT environment)
set_tests_properties(example_unmodified PROPERTIES
                     TIMEOUT 180 LABELS mpi ENVIRONMENT "${environment}" FIXTURES_REQUIRED samples)

# The script starts its own jobs, in the environment of the others.
get_test_property(trainer_plain ENVIRONMENT environment)
function(trainer_resumes name options)
  add_test(NAME trainer_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/resume ${options}
                                        ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 ${train})
  set_tests_properties(trainer_${name} PROPERTIES
                       TIMEOUT 180 LABELS mpi ENVIRONMENT "${environment}" FIXTURES_REQUIRED samples)
endfunction()

trainer_resumes(resumes "codec=1bit staleness=2")
trainer_resumes(resumes_local_steps "period=3 staleness=2")

# The first rank gets good arguments, the second these too. Both must stop with the reason.
function(trainer_refuses name reason)
  set(rank ${expect} 1 "rank . stops: .*${reason}" ${train} --steps 1 --data plain)
  gw_mpi_test(trainer_${name} 1 ${rank} ${and_another_rank} ${rank} ${ARGN})
  set_tests_properties(trainer_${name} PROPERTIES FIXTURES_REQUIRED samples)
endfunction()

trainer_refuses(truncated_file "train-images-idx3-ubyte is truncated" --data truncated)
trainer_refuses(bad_steps "--steps takes a whole number" --steps 10x)
trainer_refuses(bad_option "3bit" codec=3bit)
