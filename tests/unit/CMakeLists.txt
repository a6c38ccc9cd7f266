gw_test(options SOURCES options.c LIBRARIES gw_base)
gw_test(options_page SOURCES options_page.c LIBRARIES gw_base)
gw_test(quantizer SOURCES quantizer.c LIBRARIES gw_codelets gw_test_vectors)
gw_test(kernels SOURCES kernels.c kernel_cases.c LIBRARIES gw_codelets)
gw_test(interpreter SOURCES interpreter.c LIBRARIES gw_graphs)
gw_test(striped SOURCES striped.c LIBRARIES gw_test_simulation gw_test_vectors)

# Turkish has a decimal comma, and its own idea of the case of "i".
find_program(LOCALEDEF localedef)
if(LOCALEDEF AND EXISTS /usr/share/i18n/locales/tr_TR)
  add_test(NAME make_locale
    COMMAND ${LOCALEDEF} -i tr_TR -f ISO-8859-9 ${CMAKE_CURRENT_BINARY_DIR}/tr_TR)
  add_test(NAME options_in_turkish COMMAND test_options ${CMAKE_CURRENT_BINARY_DIR} tr_TR)
  set_tests_properties(make_locale PROPERTIES FIXTURES_SETUP locale)
  set_tests_properties(options_in_turkish PROPERTIES FIXTURES_REQUIRED locale)
endif()

find_program(AARCH64_CC aarch64-linux-gnu-gcc)
find_program(AARCH64_EMULATOR NAMES qemu-aarch64 qemu-aarch64-static)
if(AARCH64_CC AND AARCH64_EMULATOR AND NOT GRADWEAVE_SANITIZE)
  gw_test_program(kernel_digests SOURCES kernel_digests.c kernel_cases.c LIBRARIES gw_codelets)
  add_test(NAME kernels_on_neon COMMAND ${CMAKE_COMMAND}
    -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILER=${AARCH64_CC} -DEMULATOR=${AARCH64_EMULATOR}
    -DNATIVE=$<TARGET_FILE:kernel_digests> -P ${CMAKE_CURRENT_SOURCE_DIR}/neon.cmake)
  set_tests_properties(kernels_on_neon PROPERTIES TIMEOUT 300)
endif()
