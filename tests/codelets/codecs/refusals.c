/* Bad options, definitions and messages; and codecs in declared graphs. */
#include "graphs/verify/interpreter.h"
#include "tests/codelets/codecs/registered.h"

#include <gradweave/check.h>
#include <gradweave/collectives.h>

static gw_status choose(int ranks, const char *options)
{
    gw_topology *topology;
    gw_choice choice;

    assert_ok(gw_topology_create(ranks, "topology=pu:1", &topology));
    const gw_status status = gw_allreduce_choice(topology, 100000, GW_F32, options, &choice);
    gw_topology_destroy(topology);
    return status;
}

static void bad_options_name_their_cause(void **state)
{
    static const char *const cases[][2] = {
        {"codec=topk ratio=0", "above 0 and at most 1"},
        {"codec=randk ratio=1.01", "above 0 and at most 1"},
        {"codec=topk ratio=-0.1", "above 0 and at most 1"},
        {"codec=topk ratio=nan", "above 0 and at most 1"},
        {"codec=topk ratio=0,01", "comma"},
        {"codec=drive block=1000", "power of two"},
        {"codec=drive block=16", "power of two"},
        {"codec=drive block=32768", "power of two"},
        {"codec=drive feedback=true", "keeps no residual"},
        {"codec=bf16 op=max", "sum and mean"},
        {"momentum=0.9 op=min", "sum and mean"},
        {"momentum=1", "from 0 to 0.999999"},
        {"warmup=1.5", "whole number"},
        {"codec=binary", "bf16, ternary, clipped"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_fails(choose(9, cases[i][0]), GW_ERR_OPTION, cases[i][1]);
    assert_fails(choose(5000, "codec=topk"), GW_ERR_UNSUPPORTED, "every other's code");
    assert_ok(choose(9, "codec=Ternary ratio=1 feedback=no"));
}

static size_t no_size(const gw_block *block)
{
    return block->count == 1024 ? 0 : SIZE_MAX;
}

static void bad_definitions_are_refused(void **state)
{
    static const char *const names[] = {
        "",     "4way",    "two words", "a=b",
        "TopK", "Clipped", "on",        "a_name_that_is_one_letter_too_long"};
    gw_codec_definition d = clipped;

    (void)state;
    assert_fails(gw_codec_register(NULL), GW_ERR_ARGUMENT, "NULL");
    for (size_t i = 0; i < LENGTH(names); i++) {
        d.name = names[i];
        assert_fails(gw_codec_register(&d), GW_ERR_ARGUMENT, names[i]);
    }
    d.name = "sizeless";
    d.size = 0;
    assert_fails(gw_codec_register(&d), GW_ERR_ARGUMENT, "sizeof");
    d.size = sizeof d;
    d.bytes = NULL;
    assert_fails(gw_codec_register(&d), GW_ERR_ARGUMENT, "lacks");
    d.bytes = no_size;
    d.flags = 1U << 30;
    assert_fails(gw_codec_register(&d), GW_ERR_UNSUPPORTED, "unknown flag");
    d.flags = clipped.flags;
    assert_ok(gw_codec_register(&d));
    assert_fails(choose(2, "codec=sizeless"), GW_ERR_OPTION, "no valid size");
    assert_fails(choose(2, "codec=sizeless block=5"), GW_ERR_OPTION, "no valid size");

    gw_status status = GW_OK;
    for (int i = 3; status == GW_OK; i++) {
        const gw_text name = text_of("more%d", i);
        d.name = name.chars;
        status = gw_codec_register(&d);
        assert_int_equal(status, i < 64 ? GW_OK : GW_ERR_UNSUPPORTED);
    }
    assert_fails(choose(2, "codec=more64"), GW_ERR_OPTION, "more64");
}

enum {
    COUNT = 2000
};

/* Rank 0 codes its `x`. The code passes through the caller's hands, and rank 1 adds it to its own.
 */
typedef struct relay {
    gw_graph *graph;
    gw_interpreter *interpreter;
    uint16_t x[2][COUNT];
    _Alignas(8) unsigned char code[5 * COUNT];
    size_t code_bytes;
} relay;

static void open_relay(relay *r, const char *options)
{
    assert_ok(gw_graph_create(2, &r->graph));
    gw_graph *g = r->graph;
    const gw_buffer x = gw_graph_buffer(g, "x", GW_CALLER, COUNT, GW_BF16, 0);
    const gw_buffer residual = gw_graph_buffer(g, "residual", GW_STATE, COUNT, GW_F32, 0);
    const gw_coding coding = gw_graph_coding(g, GW_BF16, options);
    const gw_ref code = gw_graph_encode(g, coding, gw_tile(x, 0, 0), gw_tile(residual, 0, 0));
    r->code_bytes = gw_graph_tile_info(g, code).count;
    const gw_buffer held = gw_graph_buffer(g, "held", GW_CALLER, r->code_bytes, GW_BYTE, 0);

    gw_graph_decode(g, coding, gw_tile(x, 0, 0), code);
    gw_graph_transfer(g, gw_tile(held, 1, 0), code);
    gw_graph_port(g, "look", (gw_operand[]){gw_update(gw_tile(held, 1, 0))}, 1);
    gw_graph_accumulate(g, coding, gw_tile(x, 1, 0), gw_tile(x, 1, 0), gw_tile(held, 1, 0));
    assert_ok(gw_graph_check(g));
    assert_ok(gw_interpreter_create(g, 0, &r->interpreter));
    assert_ok(gw_interpreter_bind(r->interpreter, 0, x, r->x[0]));
    assert_ok(gw_interpreter_bind(r->interpreter, 1, x, r->x[1]));
    assert_ok(gw_interpreter_bind(r->interpreter, 1, held, r->code));
    draw_normal(GW_BF16, r->x[0], COUNT, &(rng){{1}});
    memset(r->x[1], 0, sizeof r->x[1]);
}

static void close_relay(relay *r)
{
    gw_interpreter_destroy(r->interpreter);
    gw_graph_destroy(r->graph);
}

static void a_declared_graph_takes_every_codec(void **state)
{
    static relay r;
    const char *name;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        const gw_options options = options_from(text_of("codec=%s ratio=0.5", name).chars);
        double overlap = 0;
        uint16_t given[COUNT];
        const bool has_ratio = gw_options_unused(&options) == 0;
        open_relay(&r, text_of("codec=%s %s", name, has_ratio ? "ratio=0.5" : "").chars);
        memcpy(given, r.x[0], sizeof given);
        assert_ok(gw_interpreter_step(r.interpreter, NULL, NULL));
        for (size_t i = 0; i < COUNT; i++) {
            assert_true(value_at(GW_BF16, r.x[1], i) == value_at(GW_BF16, r.x[0], i));
            overlap += value_at(GW_BF16, r.x[1], i) * value_at(GW_BF16, given, i) / COUNT;
        }
        assert_true(overlap > 0.4 && overlap < 1.2);
        close_relay(&r);
    }
}

static void spoil_the_end(gw_port port, void *context)
{
    relay *r = context;

    (void)port;
    memset(r->code + r->code_bytes - 8, 0xff, 8);
}

static void a_malformed_code_fails_the_step(void **state)
{
    static const char *const codecs[] = {"codec=topk", "codec=ternary"};
    static relay r;

    (void)state;
    for (size_t i = 0; i < LENGTH(codecs); i++) {
        open_relay(&r, codecs[i]);
        assert_fails(gw_interpreter_step(r.interpreter, spoil_the_end, &r), GW_ERR_KERNEL,
                     "(accumulate)");
        assert_true(values_largest(GW_BF16, r.x[1], 0, COUNT) == 0);
        close_relay(&r);
    }
}

static void a_residual_of_halves_is_refused(void **state)
{
    gw_graph *g;

    (void)state;
    assert_ok(gw_graph_create(1, &g));
    const gw_buffer x = gw_graph_buffer(g, "x", GW_CALLER, 10, GW_F16, 5);
    gw_graph_encode(g, gw_graph_coding(g, GW_F16, "codec=1bit"), gw_tile(x, 0, 0),
                    gw_tile(x, 0, 1));
    assert_fails(gw_graph_status(g), GW_ERR_GRAPH, "must be of f32");
    gw_graph_destroy(g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_name_their_cause),
        cmocka_unit_test(a_declared_graph_takes_every_codec),
        cmocka_unit_test(a_malformed_code_fails_the_step),
        cmocka_unit_test(a_residual_of_halves_is_refused),
        cmocka_unit_test(bad_definitions_are_refused), /* last, since it fills the registry */
    };
    return cmocka_run_group_tests(tests, register_codecs, NULL);
}
