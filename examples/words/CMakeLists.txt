pkg_check_modules(UTF8PROC IMPORTED_TARGET libutf8proc)
find_package(ZLIB)
if(NOT UTF8PROC_FOUND OR NOT ZLIB_FOUND)
  message(STATUS "The word vectors need utf8proc and zlib, so they are not built")
  return()
endif()

# The part that needs no MPI, which its test links too.
add_library(example_corpus STATIC corpus.c text.c)
target_include_directories(example_corpus SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(example_corpus PUBLIC PkgConfig::UTF8PROC ZLIB::ZLIB)

add_executable(example_words main.c skipgram.c)
target_link_libraries(example_words PRIVATE example_corpus gradweave::gradweave m)
set_target_properties(example_words PROPERTIES OUTPUT_NAME skipgram)
