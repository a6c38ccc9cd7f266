/* Any text is refused with a reason and no change, or gives options that can be spelled again. */
#include "base/options.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/testing.h"

size_t fuzz_accepted, fuzz_refused;

static gw_text describe(const gw_options *options, gw_scope scope)
{
    gw_text text = {0};
    gw_options_describe(options, scope, &text);
    return text;
}

static void parse(const char *text, gw_scope scope)
{
    gw_options options = gw_options_default();
    gw_options again = options;

    gw_set_error("%s", "");
    const gw_status status = gw_options_parse(&options, text, scope);
    const gw_text spelled = describe(&options, scope);
    if (status == GW_OK) {
        fuzz_accepted++;
        assert_ok(gw_options_parse(&again, spelled.chars, scope));
    } else {
        fuzz_refused++;
        assert_int_equal(status, GW_ERR_OPTION);
        assert_string_not_equal(gw_last_error(), "");
        assert_true(options.timeout == again.timeout);
    }
    assert_string_equal(spelled.chars, describe(&again, scope).chars);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);

    setenv("CMOCKA_TEST_ABORT", "1", 0);
    parse(text, GW_SCOPE_SYNC);
    parse(text, (gw_scope)~0U);
    free(text);
    return 0;
}
