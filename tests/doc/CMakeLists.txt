add_test(NAME doc_pages
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_SOURCE_DIR}
                 doc/python.md doc/embedding.md doc/frameworks.md doc/fsdp.md
                 doc/mpi.md doc/sync.md doc/cluster.md doc/codecs.md doc/tuning.md doc/starpu.md)
add_test(NAME doc_check_catches_rot COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/catches)
set_tests_properties(doc_pages doc_check_catches_rot PROPERTIES TIMEOUT 60)
