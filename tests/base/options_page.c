/* The table of doc/options.md says what gw_option_table does. */
#include "base/options.h"
#include "tests/support/testing.h"

#include <stdio.h>

enum {
    CELL_SIZE = 512,
    MOST_ROWS = 64
};

typedef struct row {
    char key[CELL_SIZE], scopes[CELL_SIZE], values[CELL_SIZE];
} row;

static row rows[MOST_ROWS];
static size_t row_count;

static int read_page(void **state)
{
    FILE *page = fopen(SOURCE_DIR "/doc/options.md", "r");
    char line[4 * CELL_SIZE];

    (void)state;
    if (page == NULL)
        return -1;
    while (row_count < MOST_ROWS && fgets(line, sizeof line, page) != NULL) {
        row *r = &rows[row_count];
        row_count +=
            sscanf(line, "| `%511[^`]` | %511[^|]| %511[^|]|", r->key, r->scopes, r->values) == 3;
    }
    return fclose(page);
}

static const row *row_of(const gw_option *option)
{
    for (size_t i = 0; i < row_count; i++)
        if (strcmp(rows[i].key, option->key) == 0)
            return &rows[i];
    fail_msg("doc/options.md has no row for `%s`", option->key);
    abort();
}

static void keys_and_scopes_match(void **state)
{
    static const struct {
        gw_scope scope;
        const char *name;
    } scopes[] = {{GW_SCOPE_ENGINE, "engine"}, {GW_SCOPE_ALLREDUCE, "allreduce"},
                  {GW_SCOPE_CODING, "coding"}, {GW_SCOPE_PLAN, "plan"},
                  {GW_SCOPE_MOVE, "move"},     {GW_SCOPE_BARRIER, "barrier"},
                  {GW_SCOPE_SYNC, "sync"},     {GW_SCOPE_TENSOR, "tensor"},
                  {GW_SCOPE_TABLE, "table"},   {GW_SCOPE_PIPELINE, "pipeline"}};
    size_t keys = 0;

    (void)state;
    for (const gw_option *option = gw_option_table; option->key != NULL; option++, keys++)
        for (size_t i = 0; i < LENGTH(scopes); i++)
            if ((strstr(row_of(option)->scopes, scopes[i].name) != NULL) !=
                ((option->scopes & scopes[i].scope) != 0))
                fail_msg("the row of `%s` is wrong about \"%s\"", option->key, scopes[i].name);
    assert_int_equal(row_count, keys);
}

static void every_choice_is_listed(void **state)
{
    (void)state;
    for (const gw_option *option = gw_option_table; option->key != NULL; option++) {
        for (size_t i = 0; option->choices != NULL && option->choices[i] != NULL; i++) {
            gw_text quoted = {0};
            gw_text_add(&quoted, "`%s`", option->choices[i]);
            if (strstr(row_of(option)->values, quoted.chars) == NULL)
                fail_msg("the row of `%s` lacks %s", option->key, quoted.chars);
        }
    }
}

static bool has_default(const gw_option *option, const gw_options *options)
{
    static const size_t sizes[] = {[GW_OPTION_CHOICE] = sizeof(int),
                                   [GW_OPTION_SWITCH] = sizeof(bool),
                                   [GW_OPTION_WHOLE] = sizeof(size_t),
                                   [GW_OPTION_REAL] = sizeof(double),
                                   [GW_OPTION_SHAPE] = sizeof(gw_tensor_shape),
                                   [GW_OPTION_TEXT] = 1};
    const gw_options defaults = gw_options_default();

    return memcmp((const char *)options + option->offset, (const char *)&defaults + option->offset,
                  sizes[option->kind]) == 0;
}

static void listed_values_parse_and_the_first_is_the_default(void **state)
{
    (void)state;
    for (const gw_option *option = gw_option_table; option->key != NULL; option++) {
        const char *values = row_of(option)->values;
        char value[CELL_SIZE];

        assert_true(values[0] == '`' || option->kind == GW_OPTION_TEXT);
        for (const char *at = values; (at = strchr(at, '`')) != NULL; at += strlen(value) + 2) {
            gw_options options = gw_options_default();
            gw_text text = {0};
            assert_int_equal(sscanf(at, "`%511[^`]", value), 1);
            gw_text_add(&text, "%s=%s", option->key, value);
            assert_ok(gw_options_parse(&options, text.chars, (gw_scope)option->scopes));
            if (at == values && !has_default(option, &options))
                fail_msg("%s is not the default", text.chars);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_scopes_match),
        cmocka_unit_test(every_choice_is_listed),
        cmocka_unit_test(listed_values_parse_and_the_first_is_the_default),
    };
    return cmocka_run_group_tests(tests, read_page, NULL);
}
