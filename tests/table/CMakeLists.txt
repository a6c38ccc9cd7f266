add_library(gw_table_model STATIC model.c)
target_link_libraries(gw_table_model PUBLIC gw_graphs PkgConfig::CMOCKA)

gw_test(table_kernels SOURCES kernels.c LIBRARIES gw_table_model)
gw_test(table_graph SOURCES graph.c LIBRARIES gw_table_model)

# The model is internal, so this links the layers and not the shared library.
gw_test_program(test_table_calls SOURCES calls.c refusals.c requests.c files.c capacity.c
                ${GW_HARNESS} LIBRARIES gw_api gw_table_model)
foreach(job 5:plain:1 2:multiple:3)
  string(REPLACE ":" ";" parts ${job})
  list(POP_FRONT parts ranks level threads)
  gw_mpi_test(table_calls_${ranks} ${ranks} $<TARGET_FILE:test_table_calls> ${level})
  set_property(TEST table_calls_${ranks} APPEND PROPERTY ENVIRONMENT
               GRADWEAVE_OPTIONS=threads=${threads})
endforeach()

gw_test_program(test_table_memory SOURCES memory.c scarcity.c ${GW_HARNESS} LIBRARIES gw_api)
foreach(name malloc calloc realloc aligned_alloc posix_memalign strdup mmap gw_progress_poll
             gw_channel_advance)
  target_link_options(test_table_memory PRIVATE LINKER:--wrap=${name})
endforeach()
gw_mpi_test(table_memory 2 $<TARGET_FILE:test_table_memory>)

if(NOT TARGET example_words)
  return()
endif()
gw_test(table_words_reader SOURCES words.c LIBRARIES example_corpus gw_base)

# Half of the text is colours and half is animals. Only the first rank prints.
set(expect ${PROJECT_SOURCE_DIR}/tests/examples/expect 0)
set(skipgram $<TARGET_FILE:example_words> --steps 20 --near Horse
             ${CMAKE_CURRENT_SOURCE_DIR}/two_topics.txt)
gw_mpi_test(table_words 1
            ${expect} "step 2: loss 4.*step 20: loss [0-2].*horse:( (sheep|goat|cow|pig|hen|duck)){6}$"
            ${skipgram} : ${MPIEXEC_NUMPROC_FLAG} 1 ${expect} ".*" ${skipgram})
gw_mpi_test(table_words_on_the_host 1 ${skipgram} --options device=CUDA)
set_tests_properties(table_words_on_the_host PROPERTIES
  PASS_REGULAR_EXPRESSION "optimizer runs on the host")
