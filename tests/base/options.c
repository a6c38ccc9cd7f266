/* Option strings as people write them. With FOLDER and LOCALE, runs in that locale. */
#include "base/options.h"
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

static void a_shape_is_its_first_dimension_by_the_rest(void **state)
{
    static const struct {
        const char *text;
        size_t rows, columns;
    } shapes[] = {{"shape=768x3072", 768, 3072},
                  {"shape=64X3X7X7", 64, 147},
                  {"shape='(64, 3, 7, 7)'", 64, 147},
                  {"shape='[5 \xc3\x97 4]'", 5, 4},
                  {"shape=1x197x768", 197, 768},
                  {"shape=9*1", 9, 1},
                  {"shape=1x9", 1, 9},
                  {"shape='(9,)'", 1, 9},
                  {"shape=1", 1, 1},
                  {"shape=0x5", 1, 0},
                  {"shape=5x0", 5, 0}};
    static const char *const bad[] = {"shape=x",
                                      "shape=4x",
                                      "shape=x4",
                                      "shape=-4x4",
                                      "shape=4x-4",
                                      "shape=4.5x2",
                                      "shape=rows",
                                      "shape=4294967296x4294967296",
                                      "shape=99999999999999999999"};

    (void)state;
    for (size_t i = 0; i < LENGTH(shapes); i++) {
        const gw_tensor_shape shape = parsed(shapes[i].text).shape;
        assert_true(shape.rows == shapes[i].rows && shape.columns == shapes[i].columns);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_refused(bad[i], ANY, "such as 768x3072");
    assert_refused("shape=(768, 3072)", ANY, "commas separate options");
}

static void a_hint_is_a_shape_that_ranks_need_not_agree_on(void **state)
{
    const gw_options hinted = parsed("shape=~3x4");

    (void)state;
    assert_int_equal(gw_options_columns(&hinted), 4);
    assert_same_options(hinted, parsed(NULL));
    assert_same_options(parsed("shape=~3x4 shape=6x2"), parsed("shape=6x2"));
    assert_refused("shape=~", ANY, "such as 768x3072");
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

static gw_text all_spelled(const char *text)
{
    gw_options options = gw_options_default();
    gw_text lines = {0};

    assert_ok(gw_options_parse(&options, text, (gw_scope)~0U));
    gw_options_describe(&options, (gw_scope)~0U, &lines);
    gw_text_add(&lines, "%a %a %a %d", options.ratio, options.timeout, options.link,
                (int)options.device);
    return lines;
}

static void the_words_of_other_tools_are_understood(void **state)
{
    static const char *const rows[][2] = {
        {"codec=1-bit", "codec=1bit"},
        {"codec=onebit", "codec=1bit"},
        {"codec='8 bits'", "codec=8bit"},
        {"codec=int8", "codec=8bit"},
        {"codec=top-k", "codec=topk"},
        {"codec=Random_K", "codec=randk"},
        {"codec=float16", "codec=fp16"},
        {"codec=half", "codec=fp16"},
        {"codec=bfloat16", "codec=bf16"},
        {"codec=torch.bfloat16", "codec=bf16"},
        {"codec=1bit codec=off", "codec=none"},
        {"op=avg", "op=mean"},
        {"op=ReduceOp.AVG", "op=mean"},
        {"op=hvd.Average", "op=mean"},
        {"op=maximum", "op=max"},
        {"algo=halving-doubling", "algo=halving"},
        {"schedule=zero_bubble", "schedule=zero-bubble"},
        {"device=GPU", "device=cuda"},
        {"device=cuda device=cpu", "device=host"},
        {"init=zeros", "init=zero"},
        {"feedback=disabled audit=enabled", "feedback=off audit=on"},
        {"trace=None", "trace=off"},
        {"trace=run.off", "trace=on"},
        {"ratio=1%", "ratio=0.01"},
        {"ratio=7 %", "ratio=0.07"},
        {"ratio=0.7%", "ratio=0.007"},
        {"ratio=1/8 momentum=90%", "ratio=0.125 momentum=0.9"},
        {"warmup=10_000", "warmup=10000"},
        {"bucket=25Mi", "bucket=25MiB"},
        {"bucket=25Mb", "bucket=25000000"},
        {"bucket=2 MBytes", "bucket=2000000"},
        {"memory=unlimited", "memory=1024TiB"},
        {"timeout=Infinity", "timeout=1e9"},
        {"timeout=None", "timeout=1e9"},
        {"timeout=1h30m15s", "timeout=5415"},
        {"timeout=1:30:15.5", "timeout=5415.5"},
        {"timeout=2 days", "timeout=48hrs"},
        {"link=10Gb/s", "link=10Gbit"},
        {"link=10 Gbps", "link=10Gbit"},
        {"link=10gbps", "link=10Gbit"},
        {"link=10GBit/s", "link=10Gbit"},
        {"link=10Gbits/sec", "link=10Gbit"},
        {"link=10G", "link=10Gbit"},
        {"link=10GbE", "link=10Gbit"},
        {"link=1GBps", "link=8Gbit"},
        {"link=1GB/s", "link=8Gbit"},
        {"link=125 MBytes/sec", "link=1Gbit"},
        {"link=1GiB/s", "link=8589934592bit"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const gw_text texts[] = {all_spelled(rows[i][0]), all_spelled(rows[i][1])};
        if (strcmp(texts[0].chars, texts[1].chars) != 0)
            fail_msg("%s does not mean %s", rows[i][0], rows[i][1]);
    }
}

static void a_registered_name_comes_before_another_spelling(void **state)
{
    (void)state;
    gw_options_name_codec(GW_CODEC_REGISTERED, "float16");
    assert_int_equal(parsed("codec=Float16").codec, GW_CODEC_REGISTERED);
    gw_options_name_codec(GW_CODEC_REGISTERED, NULL);
}

static void a_codec_takes_only_the_options_that_it_uses(void **state)
{
    static const char *const rows[][2] = {
        {"block=64", " 1bit 2bit 4bit 8bit 16bit 32bit drive "},
        {"threshold=zero", " 1bit "},
        {"range=4", " 2bit 4bit 8bit 16bit 32bit "},
        {"ratio=0.01", " topk randk "},
        {"seed=0", " drive randk "},
    };
    static const char *const lossy[] = {"feedback=on", "warmup=1", "self=on"};
    const gw_scope scopes[] = {GW_SCOPE_ALLREDUCE, GW_SCOPE_TENSOR, GW_SCOPE_CODING};

    (void)state;
    for (size_t i = 0; i < LENGTH(rows) * GW_CODEC_REGISTERED; i++) {
        const char *const *row = rows[i % LENGTH(rows)];
        gw_options options = gw_options_default();
        gw_text codec = {0};
        gw_text text = {0};

        gw_text_add(&codec, " %s ", gw_options_choice("codec", (int)(i / LENGTH(rows))));
        gw_text_add(&text, "%s codec=%s", row[0], codec.chars);
        assert_ok(gw_options_parse(&options, text.chars, GW_SCOPE_SYNC));
        for (size_t s = 0; s < LENGTH(scopes); s++)
            if (strstr(row[1], codec.chars) != NULL)
                assert_ok(gw_options_parse(&options, text.chars, scopes[s]));
            else
                assert_refused(text.chars, scopes[s], "has no effect");
    }
    for (size_t i = 0; i < LENGTH(lossy); i++)
        assert_refused(lossy[i], GW_SCOPE_ALLREDUCE, "has no effect on codec=none");
    assert_refused("codec=bf16 range=8", GW_SCOPE_PIPELINE, "\"range\" has no effect");

    gw_options options = parsed("codec=topk ratio=0.1");
    assert_ok(gw_options_parse(&options, "codec=none feedback=off warmup=0 self=off range=auto",
                               GW_SCOPE_TENSOR));
    assert_true(gw_options_given(&options, "ratio"));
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
        {"link=1GBPS", "in bits, or 3GB/s in bytes"},
        {"link=10GB", "link=10GB is not valid"},
        {"chunk=8Mbit", "chunk is a size"},
        {"ratio=101%", "such as 0.01 or 1%"},
        {"ratio=1/0", "ratio=1/0 is not valid"},
        {"range=1%", "range=1% is not valid"},
        {"block=4k", "block=4k is not valid"},
        {"block=1__0", "block=1__0 is not valid"},
        {"timeout=0", "or inf"},
        {"timeout=30:00", "timeout=30:00 is not valid"},
        {"timeout=1h30", "timeout=1h30 is not valid"},
        {"timeout=1m1h", "timeout=1m1h is not valid"},
        {"self=-1", "self is on or off"},
        {"codec=0.1bit", "codec is one of"},
        {"codec=1-6bit", "codec is one of"},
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

static void a_value_is_read_back_in_its_standard_spelling(void **state)
{
    (void)state;
    static const char text[] = "timeout=1min30s op=avg chunk=auto bucket=1K self=true trace='a b'";
    static const char *const values[][2] = {{"timeout", "90"},  {"OP", "mean"}, {"chunk", "auto"},
                                            {"bucket", "1024"}, {"self", "on"}, {"trace", "a b"},
                                            {"codec", ""}};
    char value[5];

    for (size_t i = 0; i < LENGTH(values); i++) {
        assert_ok(gw_option_get(text, values[i][0], value, sizeof value));
        assert_string_equal(value, values[i][1]);
    }
    assert_ok(gw_option_get(NULL, "op", value, 1));
    assert_fails(gw_option_get(text, "op", value, 4), GW_ERR_ARGUMENT, "needs 5 bytes");
    assert_fails(gw_option_get(text, "codc", value, 5), GW_ERR_OPTION, "nearest is \"codec\"");
    assert_fails(gw_option_get("op=sum lr=x", "op", value, 5), GW_ERR_OPTION, "lr=x");
    assert_fails(gw_option_get(text, NULL, value, 5), GW_ERR_ARGUMENT, "key is NULL");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_means_the_defaults),
        cmocka_unit_test(a_shape_is_its_first_dimension_by_the_rest),
        cmocka_unit_test(a_hint_is_a_shape_that_ranks_need_not_agree_on),
        cmocka_unit_test(spelling_does_not_matter),
        cmocka_unit_test(values_read_as_people_mean_them),
        cmocka_unit_test(the_words_of_other_tools_are_understood),
        cmocka_unit_test(a_registered_name_comes_before_another_spelling),
        cmocka_unit_test(a_codec_takes_only_the_options_that_it_uses),
        cmocka_unit_test(text_keeps_its_case_and_what_quotes_hold),
        cmocka_unit_test(errors_name_the_cause_and_change_nothing),
        cmocka_unit_test(long_words_do_not_push_the_cause_out_of_an_error),
        cmocka_unit_test(options_stay_in_their_scopes),
        cmocka_unit_test(typed_keys_are_remembered),
        cmocka_unit_test(every_range_includes_its_ends_and_no_more),
        cmocka_unit_test(descriptions_hold_what_ranks_must_share),
        cmocka_unit_test(a_value_is_read_back_in_its_standard_spelling),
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
