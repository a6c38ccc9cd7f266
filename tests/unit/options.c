/* Option strings as people write them. With FOLDER and LOCALE, runs in that locale. */
#include "base/option_table.h"
#include "tests/support/testing.h"

#include <locale.h>
#include <stdio.h>

static const gw_scope ANY = GW_SCOPE_ENGINE | GW_SCOPE_ALLREDUCE | GW_SCOPE_PLAN;

static gw_options parsed(const char *text)
{
    gw_options options = gw_options_default();
    assert_ok(gw_options_parse(&options, text, ANY));
    return options;
}

/* Every option, without the padding between fields. */
static gw_text all_of(gw_options options)
{
    gw_text text = {0};
    gw_text_add(&text, "%.15g %.15g %zu <%.200s>\n", options.timeout, options.link, options.threads,
                options.topology);
    gw_options_describe(&options, ANY, &text);
    return text;
}

static void assert_same_options(gw_options a, gw_options b)
{
    const gw_text texts[] = {all_of(a), all_of(b)};
    assert_string_equal(texts[0].chars, texts[1].chars);
}

static void assert_refused(const char *text, gw_scope scope, const char *words)
{
    const gw_options before = parsed("op=max block=7 timeout=3s topology=a.xml");
    gw_options options = before;

    assert_fails(gw_options_parse(&options, text, scope), GW_ERR_OPTION, words);
    assert_same_options(options, before);
}

static void nothing_means_the_defaults(void **state)
{
    const gw_options options = parsed(NULL);

    (void)state;
    assert_true(options.op == GW_REDUCE_SUM && options.codec == GW_CODEC_NONE && !options.self);
    assert_true(options.block == 1024 && options.timeout == 600);
    assert_same_options(parsed(""), options);
    assert_same_options(parsed(" ,;\r\n\t"), options);
    assert_true(gw_options_range(&(gw_options){.codec = GW_CODEC_4BIT}) == 0);
    assert_true(gw_options_range(&(gw_options){.codec = GW_CODEC_2BIT}) == 2);
    assert_true(gw_options_range(&(gw_options){.codec = GW_CODEC_2BIT, .range = 4}) == 4);
}

static void spelling_does_not_matter(void **state)
{
    static const char *const spellings[] = {
        "codec=1bit,op=min,timeout=1.5s",
        "timeout=1.5;codec=1bit;op=min;",
        "  codec=1bit \t op=min timeout=1.5 s ",
        "codec=1bit\r\nop=min\r\n\r\ntimeout=1500ms\r\n",
        "CODEC=1BIT, Op=MIN, TIMEOUT=1.5S",
        "codec = 1bit , op =min ;; timeout=\t15e-1",
        "codec=\"1bit\" op='min' \"timeout\"=\"1.5 s\"",
        "\357\273\277codec=1bit op=min timeout=1.5",
        "codec=1bit,\302\240op=min,timeout=1.5\302\240s",
        "codec=1bit op=min timeout=1.5\342\200\257s",
        "codec=8bit op=min timeout=+1.5 codec=1bit",
    };
    gw_options expected = gw_options_default();

    (void)state;
    expected.codec = GW_CODEC_1BIT;
    expected.op = GW_REDUCE_MIN;
    expected.timeout = 1.5;
    for (size_t i = 0; i < LENGTH(spellings); i++)
        assert_same_options(parsed(spellings[i]), expected);
}

static void values_read_as_people_mean_them(void **state)
{
    (void)state;
    assert_int_equal(parsed("chunk=4MiB").chunk, 4194304);
    assert_int_equal(parsed("chunk=4MB").chunk, 4000000);
    assert_int_equal(parsed("chunk=4 mb").chunk, 4000000);
    assert_int_equal(parsed("chunk=64k").chunk, 65536);
    assert_int_equal(parsed("chunk=1.1KiB").chunk, 1126);
    assert_int_equal(parsed("chunk=0.25GiB").chunk, 1 << 28);
    assert_int_equal(parsed("chunk=1MB chunk=Auto").chunk, 0);
    assert_int_equal(parsed("block=1e3").block, 1000);
    assert_int_equal(parsed("block=010").block, 10);
    assert_true(parsed("timeout=500ms").timeout == 0.5);
    assert_true(parsed("timeout=1000us").timeout == 1e-3);
    assert_true(parsed("timeout=10 minutes").timeout == 600);
    assert_true(parsed("timeout=2h").timeout == 7200);
    assert_true(parsed("timeout=inf").timeout == 1e9);
    assert_true(parsed("range=1e-2").range == 0.01);
    assert_true(parsed("range=.5").range == 0.5);
    assert_true(parsed("link=100Mbit").link == 12.5e6);
    assert_true(parsed("link=25 Gbit/s").link == 3.125e9);
    assert_true(parsed("self=on").self && parsed("self=TRUE").self && parsed("self=1").self);
    assert_false(parsed("self=on self=off").self || parsed("self=on self=false").self ||
                 parsed("self=on self=0").self);
}

static void text_keeps_its_case_and_what_quotes_hold(void **state)
{
    const gw_options path = parsed("topology=/Data/Bob's.xml,hosts=2");
    const gw_options quoted = parsed("topology = 'Pack:2 numa:1(memory=1GB), pu:2' hosts=2");

    (void)state;
    assert_string_equal(path.topology, "/Data/Bob's.xml");
    assert_string_equal(quoted.topology, "Pack:2 numa:1(memory=1GB), pu:2");
    assert_true(path.hosts == 2 && quoted.hosts == 2);
}

static void errors_name_the_cause_and_change_nothing(void **state)
{
    static const char *const rows[][2] = {
        {"op=mean codc=1bit", "unknown option \"codc\"; the nearest is \"codec\""},
        {"TIMEOTU=3", "the nearest is \"timeout\""},
        {"--block=3", "the nearest is \"block\""},
        {"1bit", "did you mean \"codec=1bit\""},
        {"codec=3bit", "codec=3bit is not valid; codec is one of none, 1bit, 2bit"},
        {"self=maybe", "self is on or off"},
        {"self", "write self=VALUE"},
        {"op=", "\"op\" has no value"},
        {"op= codec=1bit", "\"op\" has no value"},
        {"op==mean", "\"op\" has no value"},
        {"=mean", "no name"},
        {"range=0,01", "range=0,01 has a comma"},
        {"timeout=1,5s", "timeout=1,5s has a comma"},
        {"block=1,024", "thousands separator"},
        {"block=1.024", "block is a whole number"},
        {"chunk=4.096", "chunk=4.096 is not valid"},
        {"block=0", "from 1 to"},
        {"block=-1", "block=-1 is not valid"},
        {"block=0x10", "block=0x10 is not valid"},
        {"block=auto", "block=auto is not valid"},
        {"block=18446744073709551617", "is not valid"},
        {"block=4MiB", "block=4MiB is not valid"},
        {"chunk=4s", "chunk is a size"},
        {"range=nan", "range=nan is not valid"},
        {"timeout=-inf", "timeout=-inf is not valid"},
        {"timeout=1e999", "timeout=1e999 is not valid"},
        {"timeout=30m s", "unknown option \"s\""},
        {"link=100", "link is a rate such as"},
        {"topology=\"pack:2", "no closing quote"},
        {"topology='pack:2 pu:2", "no closing quote"},
        {"topology=runs/n=2/host.xml", "quote"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_refused(rows[i][0], ANY, rows[i][1]);
}

static void long_words_do_not_push_the_cause_out_of_an_error(void **state)
{
    char text[3 * GW_OPTION_TEXT_SIZE];

    (void)state;
    snprintf(text, sizeof text, "topology=%0*d", 2 * GW_OPTION_TEXT_SIZE, 1);
    assert_refused(text, ANY, "too long");
    snprintf(text, sizeof text, "%0*d=1", 2 * GW_OPTION_TEXT_SIZE, 1);
    assert_refused(text, ANY, "the nearest is");
    snprintf(text, sizeof text, "op=%0*d", GW_OPTION_TEXT_SIZE - 2, 1);
    assert_refused(text, ANY, "is one of sum");
}

static void options_stay_in_their_scopes(void **state)
{
    (void)state;
    assert_refused("staleness=1", GW_SCOPE_ENGINE,
                   "applies to a sync or a table, not to an engine");
    assert_refused("timeout=1s op=mean", GW_SCOPE_ENGINE, "\"op\" applies to an allreduce");
    assert_refused("threads=2", GW_SCOPE_ALLREDUCE, "or a topology, not to an allreduce");
    assert_refused("self=on", GW_SCOPE_CODING, "not to a coding");
    assert_refused("codec=1bit", GW_SCOPE_PLAN, "not to a plan");
}

static void typed_keys_are_remembered(void **state)
{
    gw_options options = parsed("TIMEOUT=10min op=sum");

    (void)state;
    assert_true(gw_options_given(&options, "timeout") && gw_options_given(&options, "op"));
    assert_int_equal(gw_options_parse(&options, "block=8 codec=3bit", ANY), GW_ERR_OPTION);
    assert_ok(gw_options_parse(&options, "trace_memory=1MiB", ANY));
    assert_true(gw_options_given(&options, "trace_memory") && gw_options_given(&options, "op"));
    assert_false(gw_options_given(&options, "block"));

    options = gw_options_inherit(&options);
    assert_true(gw_options_given(&options, "timeout"));
    assert_false(gw_options_given(&options, "op"));
    options = parsed("op=sum");
    options = gw_options_inherit(&options);
    assert_false(gw_options_given(&options, "timeout"));
}

static gw_status parse_number(const gw_option *option, double number)
{
    const bool rate = option->dimension == GW_BYTES_PER_SECOND;
    gw_options options = gw_options_default();
    gw_text text = {0};

    gw_text_add(&text, "%s=%.17g%s", option->key, rate ? number / 125 : number, rate ? "kbit" : "");
    return gw_options_parse(&options, text.chars, (gw_scope)option->scopes);
}

static void every_range_includes_its_ends_and_no_more(void **state)
{
    (void)state;
    for (const gw_option *option = gw_option_table; option->key != NULL; option++) {
        if (option->kind != GW_OPTION_WHOLE && option->kind != GW_OPTION_REAL)
            continue;
        const double step = option->kind == GW_OPTION_WHOLE ? 1 : 1e-6;
        const double past = fmax(option->most + step, option->most * (1 + 1e-12));
        assert_ok(parse_number(option, option->least));
        assert_ok(parse_number(option, option->most));
        assert_fails(parse_number(option, option->least - step), GW_ERR_OPTION, option->expected);
        assert_fails(parse_number(option, past), GW_ERR_OPTION, option->expected);
    }
}

static void descriptions_hold_what_ranks_must_share(void **state)
{
    const gw_options options = parsed("codec=2bit range=2.5 timeout=1s");
    gw_text text = {0};

    (void)state;
    gw_options_describe(&options, GW_SCOPE_ALLREDUCE, &text);
    assert_non_null(strstr(text.chars, "codec=2bit\n"));
    assert_non_null(strstr(text.chars, "range=2.5\n"));
    assert_null(strstr(text.chars, "timeout"));
    assert_same_options(parsed("codec=2bit"), parsed("codec=2bit range=2"));
}

static void random_strings_parse_or_fail_cleanly(void **state)
{
    static const char *const pieces[] = {
        "op=mean ", "block=", "chunk=", "timeout=", "topology=", "range=", "self=", "auto",    "=",
        ",",        ";",      " ",      "\n",       "\"",        "'",      "1",     "25",      ".",
        "e",        "-",      "MiB",    "s",        "%n",        "\xc2",   "\xa0",  "\xef\xbb"};
    rng r = rng_seeded(1);
    int accepted = 0;

    (void)state;
    for (int trial = 0; trial < 20000; trial++) {
        gw_options options = gw_options_default();
        gw_text text = {0};
        for (size_t n = 1 + rng_below(&r, 8); n > 0; n--)
            gw_text_add(&text, "%s", pieces[rng_below(&r, LENGTH(pieces))]);

        /* A copy of the exact size lets a sanitizer see a read past the end. */
        char *exact = strdup(text.chars);
        const gw_status status = gw_options_parse(&options, exact, ANY);
        free(exact);
        accepted += status == GW_OK;
        if (status != GW_OK) {
            assert_int_equal(status, GW_ERR_OPTION);
            assert_same_options(options, gw_options_default());
        }
    }
    assert_in_range(accepted, 100, 10000);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_means_the_defaults),
        cmocka_unit_test(spelling_does_not_matter),
        cmocka_unit_test(values_read_as_people_mean_them),
        cmocka_unit_test(text_keeps_its_case_and_what_quotes_hold),
        cmocka_unit_test(errors_name_the_cause_and_change_nothing),
        cmocka_unit_test(long_words_do_not_push_the_cause_out_of_an_error),
        cmocka_unit_test(options_stay_in_their_scopes),
        cmocka_unit_test(typed_keys_are_remembered),
        cmocka_unit_test(every_range_includes_its_ends_and_no_more),
        cmocka_unit_test(descriptions_hold_what_ranks_must_share),
        cmocka_unit_test(random_strings_parse_or_fail_cleanly),
    };

    if (argc == 3) {
        /* With LOCPATH set, glibc leaks in newlocale(), so it is set for this call alone. */
        setenv("LOCPATH", argv[1], 1);
        assert_non_null(setlocale(LC_ALL, argv[2]));
        unsetenv("LOCPATH");
        assert_string_equal(localeconv()->decimal_point, ",");
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
