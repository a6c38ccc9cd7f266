gw_test(options SOURCES options.c LIBRARIES gw_base)
gw_test(options_page SOURCES options_page.c LIBRARIES gw_base)

# Turkish has a decimal comma, and its own idea of the case of "i".
find_program(LOCALEDEF localedef)
if(LOCALEDEF AND EXISTS /usr/share/i18n/locales/tr_TR)
  add_test(NAME make_locale
    COMMAND ${LOCALEDEF} -i tr_TR -f ISO-8859-9 ${CMAKE_CURRENT_BINARY_DIR}/tr_TR)
  add_test(NAME options_in_turkish COMMAND test_options ${CMAKE_CURRENT_BINARY_DIR} tr_TR)
  set_tests_properties(make_locale PROPERTIES FIXTURES_SETUP locale)
  set_tests_properties(options_in_turkish PROPERTIES FIXTURES_REQUIRED locale)
endif()
