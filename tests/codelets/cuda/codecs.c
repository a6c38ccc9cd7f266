/* The launchers that take messages. */
#include "tests/codelets/cuda/mirror.h"

#include "base/dtype.h"
#include "tests/support/vectors.h"

#include <stdio.h>

enum {
    MOST_TENSORS = 70 /* more than a kernel's parameters hold */
};

static const gw_launchers *const gpu = &gw_cuda_launchers;

typedef struct message {
    gw_codec codec;
    size_t count;
    mirror in, residual, code;
    bool has_residual, skewed;
} message;

static gw_codec codec_of(gw_codec_id id, gw_dtype type, size_t block, double ratio)
{
    gw_options options = gw_options_default();

    options.codec = id;
    options.block = block;
    options.seed = 0x123456789abc;
    gw_codec codec = gw_codec_make(&options, type);
    codec.isa = &gw_isa_portable;
    codec.ratio = ratio;
    codec.least_kept = 0;
    return codec;
}

/* Its input is still to be set and pushed. */
static message message_open(rng *r, gw_codec codec, size_t count, flavour of_residual)
{
    message m = {codec, count, .skewed = rng_below(r, 2)};
    const size_t skew = m.skewed ? value_size(codec.type) : 0;

    assert_true(gpu->takes(&codec));
    m.has_residual = rng_below(r, 3) > 0;
    m.codec.feedback = m.skewed ? GW_FEEDBACK_ON : GW_FEEDBACK_AUTO;
    m.in = mirror_new(count * value_size(codec.type), skew);
    m.residual = mirror_draw(r, of_residual, codec.type, count, m.skewed); /* or errors */
    m.code = mirror_new(gw_codec_bytes(&codec, count), skew);
    mirror_push(m.code);
    assert_cuda(cudaMalloc(&queue.workspace, GW_MAX(gpu->workspace(&codec, count), 1)));
    return m;
}

static void message_close(const message *m)
{
    mirror_free(m->in);
    mirror_free(m->residual);
    mirror_free(m->code);
    assert_cuda(cudaFree(queue.workspace));
    queue.workspace = NULL;
}

static void check_encode(const message *m, gw_key key)
{
    assert_int_equal(gw_codec_encode(&m->codec, key, m->count, m->in.host,
                                     m->has_residual ? m->residual.host : NULL, m->code.host),
                     0);
    assert_cuda(gpu->encode(&queue, &m->codec, key, m->count, m->in.gpu,
                            m->has_residual ? m->residual.gpu : NULL, m->code.gpu));
    assert_int_equal(take_report(), 0);

    /* Only halves carry a NaN that arithmetic has touched, whose bits differ between processors. */
    if (m->codec.kind == &gw_half_class && !gw_values_finite(m->codec.type, m->count, m->in.host))
        assert_same_values(m->code, m->codec.id == GW_CODEC_FP16 ? GW_F16 : GW_BF16, "code");
    else
        assert_same_bytes(m->code, "code");
    if (m->codec.kind->keeps_errors)
        assert_same_bytes(m->residual, "errors");
    else
        assert_same_values(m->residual, m->codec.type, "residual");
}

/* Into a sink with no base, with one, or in place. Returns what both decoders reported. */
static int check_decode(rng *r, const message *m, int kind_of_sink)
{
    const gw_dtype type = m->codec.type;
    const mirror out = mirror_draw(r, SPARSE, type, m->count, m->skewed);
    const mirror base = mirror_draw(r, TIED, type, m->count, m->skewed);
    const mirror from = kind_of_sink == 0 ? (mirror){0} : kind_of_sink == 1 ? base : out;
    const double divisor = rng_below(r, 2) ? 1 : 3;
    const int result = gw_codec_decode(&m->codec, m->count, m->code.host,
                                       &(gw_sink){out.host, from.host, divisor});

    assert_cuda(gpu->decode(&queue, &m->codec, m->count, m->code.gpu,
                            &(gw_sink){out.gpu, from.gpu, divisor}));
    assert_int_equal(take_report(), result);
    assert_same_values(out, type, "decoding");
    if (result == 0 && m->codec.kind->is_finite != NULL) {
        assert_cuda(gpu->inspect_code(&queue, &m->codec, m->count, m->code.gpu));
        assert_int_equal(take_report(), !gw_codec_is_finite(&m->codec, m->count, m->code.host));
    }
    mirror_free(out);
    mirror_free(base);
    return result;
}

static void name_case(const gw_codec *c, size_t count, flavour f)
{
    snprintf(case_name, sizeof case_name, "%s%s, %zu of %s%s, block %zu, ratio %g, flavour %d",
             gw_options_choice("codec", (int)c->id), c->quantizer.mean_threshold ? " (mean)" : "",
             count, gw_dtype_name(c->type), c->ends ? " in pieces" : "", c->block, c->ratio, f);
}

static message encoded(rng *r, gw_codec codec, size_t count, flavour f)
{
    const message m = message_open(r, codec, count, f == NOT_FINITE ? NORMAL : f);

    name_case(&codec, count, f);
    draw_values(r, f, codec.type, count, m.in.host);
    mirror_push(m.in);
    check_encode(&m, (gw_key){rng_below(r, 1000), rng_below(r, 1U << 30) * 0x9e3779b97f4a7c15});
    return m;
}

static void check_message(rng *r, gw_codec codec, size_t count, flavour f)
{
    const message m = encoded(r, codec, count, f);

    assert_int_equal(check_decode(r, &m, (int)rng_below(r, 3)), 0);
    message_close(&m);
}

/* Any bytes must decode as on the CPU, and inside the sink. */
static void check_noise(rng *r, gw_codec codec, size_t count)
{
    const message m = message_open(r, codec, count, ZEROS);

    name_case(&codec, count, FLAVOURS);
    for (size_t i = 0; i < m.code.bytes; i++)
        m.code.host[i] = (char)(rng_below(r, 8) > 0 ? rng_below(r, 256) : 0xff);
    mirror_push(m.code);
    check_decode(r, &m, (int)rng_below(r, 3));
    message_close(&m);
}

/* Tensors of odd lengths, some of them empty, from the second one on. */
static void check_pieces(rng *r, gw_codec codec, size_t tensors, size_t longest, flavour f)
{
    size_t ends[MOST_TENSORS] = {5};
    size_t columns[MOST_TENSORS] = {0};

    for (size_t i = 1; i < tensors; i++) {
        ends[i] = ends[i - 1] + (i % 16 == 2 ? 0 : 1 + rng_below(r, longest));
        columns[i] = i % 2 * rng_below(r, 40);
    }
    check_message(r, gw_codec_at(codec, ends, columns, tensors, ends[0]),
                  ends[tensors - 1] - ends[0], f);
}

/* Rows of a few values, of which some are all zeros, and rows longer than a tile. */
static void check_rows(rng *r, gw_codec codec, size_t count)
{
    for (int f = 0; f < FLAVOURS; f++) {
        codec.rows.columns = f == NORMAL ? 1100 : 1 + rng_below(r, f == SPARSE ? 3 : 40);
        codec.rows.first_column = rng_below(r, codec.rows.columns);
        check_message(r, codec, count + rng_below(r, count), (flavour)f);
    }
    check_noise(r, codec, count);
}

/* Every flavour, in two whole blocks of `length` values and a ragged one. */
static void check_codec(rng *r, gw_codec codec, size_t length)
{
    for (int f = 0; f < FLAVOURS; f++)
        check_message(r, codec, 2 * length + rng_below(r, length), (flavour)f);
    check_noise(r, codec, length + rng_below(r, length));
    check_pieces(r, codec, 5, 2 * length, NORMAL);
    check_pieces(r, codec, 5, length, NOT_FINITE);
}

static void check_edges(rng *r, gw_codec codec)
{
    static const size_t counts[] = {0, 1, 2, 31, 32, 33, 65, 1023, 1024, 1025, 9 * 1024 + 40};

    for (size_t i = 0; i < LENGTH(counts); i++)
        check_message(r, codec, counts[i], NORMAL);
    check_pieces(r, codec, MOST_TENSORS, 50, NORMAL);
}

static void cuda_quantizer_is_the_cpus(void **state)
{
    static const size_t blocks[] = {1, 7, 32, 100, 1024, 2500};
    rng r = rng_seeded(2);

    (void)state;
    for (gw_dtype type = GW_F32; type <= GW_F64; type++) {
        for (int width = -1; width <= GW_CODEC_32BIT - GW_CODEC_1BIT; width++) {
            for (size_t b = 0; b < LENGTH(blocks); b++) {
                gw_codec codec = codec_of(GW_CODEC_1BIT + GW_MAX(width, 0), type, blocks[b], 1);
                codec.quantizer.mean_threshold = width < 0;
                check_codec(&r, codec, blocks[b]);
                if (blocks[b] == 1024)
                    check_edges(&r, codec);
                if (blocks[b] == 100 || (blocks[b] == 2500 && width == 0))
                    check_rows(&r, codec, blocks[b]);
                if (codec.quantizer.bits >= 4) {
                    codec.quantizer.range = 4;
                    check_codec(&r, codec, blocks[b]);
                }
            }
        }
    }
}

static void cuda_drive_is_the_cpus(void **state)
{
    static const size_t blocks[] = {32, 64, 256, 1024, 2048};
    rng r = rng_seeded(3);

    (void)state;
    for (gw_dtype type = GW_F32; type <= GW_F64; type++) {
        for (size_t b = 0; b < LENGTH(blocks); b++) {
            gw_codec codec = codec_of(GW_CODEC_DRIVE, type, blocks[b], 1);
            codec.bits = 1 + (int)(b + 2 * (size_t)type) % GW_DRIVE_MAX_BITS;
            check_codec(&r, codec, blocks[b]);
            codec.bits = 1 + codec.bits % GW_DRIVE_MAX_BITS;
            check_rows(&r, codec, blocks[b]);
        }
        check_edges(&r, codec_of(GW_CODEC_DRIVE, type, 1024, 1));
        check_edges(&r, codec_of(GW_CODEC_DRIVE, type, 4096, 1));
        check_message(&r, codec_of(GW_CODEC_DRIVE, type, 16384, 1), 16384 + 3000, NORMAL);
    }
}

/* Tiles that cross from one panel to the next, and a row too long for 32 bits to count. */
static void cuda_drive_at_each_width_has_the_cpus_units(void **state)
{
    static const struct {
        gw_row_layout rows;
        size_t count;
    } shapes[] = {{{0}, 3000},
                  {{3, 1}, 3000},
                  {{45, 44}, 45 * (size_t)400},
                  {{1030, 7}, 1030 * (size_t)77},
                  {{(size_t)5 << 30, ((size_t)5 << 30) - 1500}, 3000}};
    rng r = rng_seeded(10);

    (void)state;
    for (size_t n = 0; n < GW_DRIVE_MAX_BITS * LENGTH(shapes); n++) {
        gw_codec codec = codec_of(GW_CODEC_DRIVE, n % 3 == 2 ? GW_F64 : GW_F32, 1024, 1);
        codec.bits = 1 + (int)(n % GW_DRIVE_MAX_BITS);
        codec.rows = shapes[n / GW_DRIVE_MAX_BITS].rows;
        check_message(&r, codec, shapes[n / GW_DRIVE_MAX_BITS].count, n % 2 ? NORMAL : ANY_SCALE);
    }
}

static void cuda_halves_and_warm_up_are_the_cpus(void **state)
{
    rng r = rng_seeded(4);

    (void)state;
    for (gw_dtype type = GW_F32; type <= GW_F64; type++) {
        gw_codec codecs[] = {codec_of(GW_CODEC_FP16, type, 1024, 1),
                             codec_of(GW_CODEC_BF16, type, 1024, 1),
                             codec_of(GW_CODEC_DRIVE, type, 1024, 1)};
        codecs[2].warmup = 1;
        for (size_t i = 0; i < LENGTH(codecs); i++) {
            check_codec(&r, gw_codec_in_step(codecs[i], 0), 1024);
            check_edges(&r, gw_codec_in_step(codecs[i], 0));
        }
    }
}

static void check_sparsifier(gw_codec_id id)
{
    rng r = rng_seeded(id);

    for (gw_dtype type = GW_F32; type <= GW_F64; type++) {
        check_codec(&r, codec_of(id, type, 1, 0.01), 4000);
        check_codec(&r, codec_of(id, type, 1, 0.4), 300);
        check_edges(&r, codec_of(id, type, 1, 0.07));
        check_message(&r, codec_of(id, type, 1, 1), 17000, SPARSE);
        check_message(&r, codec_of(id, type, 1, 0.6), 25000, TIED);

        const message spoiled = encoded(&r, codec_of(id, type, 1, 0.5), 17000, NOT_FINITE);
        for (int kind_of_sink = 0; kind_of_sink < 3; kind_of_sink++)
            assert_int_equal(check_decode(&r, &spoiled, kind_of_sink), 0);
        message_close(&spoiled);
    }
}

static void cuda_topk_is_the_cpus(void **state)
{
    rng r = rng_seeded(5);

    (void)state;
    check_sparsifier(GW_CODEC_TOPK);
    /* Enough CTAs that the sum of their counts takes two turns. */
    check_message(&r, codec_of(GW_CODEC_TOPK, GW_F32, 1, 0.1), 258 * (size_t)8192, TIED);
}

static void cuda_randk_is_the_cpus(void **state)
{
    rng r = rng_seeded(6);

    (void)state;
    check_sparsifier(GW_CODEC_RANDK);
    for (gw_dtype type = GW_F32; type <= GW_F64; type++) {
        const gw_codec codec = codec_of(GW_CODEC_RANDK, type, 1, 0.5);
        const message m = encoded(&r, codec, 2500, NORMAL);
        const mirror sum = mirror_draw(&r, NORMAL, type, m.code.bytes / value_size(type), true);

        gw_codec_merge(&codec, sum.bytes, m.code.host, sum.host, 3, sum.host);
        gw_codec_merge(&codec, sum.bytes, sum.host, m.code.host, 1, sum.host);
        assert_cuda(gpu->merge(&queue, &codec, sum.bytes, m.code.gpu, sum.gpu, 3, sum.gpu));
        assert_cuda(gpu->merge(&queue, &codec, sum.bytes, sum.gpu, m.code.gpu, 1, sum.gpu));
        assert_same_bytes(sum, "merged code");
        mirror_free(sum);
        message_close(&m);

        gw_codec floored = codec_of(GW_CODEC_RANDK, type, 1, 0.1);
        floored.least_kept = 300;
        check_pieces(&r, floored, 12, 4000, NORMAL);
        check_message(&r, floored, 200, NORMAL);
    }
}

/* One bit of the indices is flipped, or two neighbours are. Some such codes are still valid. */
static void check_damage(rng *r, size_t count, double ratio, int trials)
{
    const message m = encoded(r, codec_of(GW_CODEC_TOPK, GW_F32, 1, ratio), count, NORMAL);
    const gw_topk_layout layout = gw_topk_layout_of(&(gw_sparsifier){GW_F32, ratio}, count);
    int refused = 0;

    for (int trial = 0; trial < trials; trial++) {
        const size_t at = trial % 2 ? layout.high + rng_below(r, 3) : layout.low + rng_below(r, 14);
        const char damage = (char)((trial % 4 == 1 ? 3 : 1) << rng_below(r, 8));

        m.code.host[at] = (char)(m.code.host[at] ^ damage);
        mirror_push(m.code);
        refused += check_decode(r, &m, trial % 3) == GW_ERR_FORMAT;
        m.code.host[at] = (char)(m.code.host[at] ^ damage);
    }
    assert_in_range(refused, trials / 4, trials - 1);
    message_close(&m);
}

static void cuda_topk_refuses_what_the_cpu_does(void **state)
{
    rng r = rng_seeded(7);

    (void)state;
    check_damage(&r, 700, 0.02, 120);
    check_damage(&r, 17000, 0.5, 40); /* Its indices take two CTAs. */
}

static void check_file(const vector_file *file, void *r)
{
    gw_codec codec = codec_of(GW_CODEC_1BIT, file->type, file->block, 1);

    codec.quantizer = (gw_quantizer){file->type, file->bits, file->block, !file->zero_threshold, 4};
    snprintf(case_name, sizeof case_name, "%s", file->path);
    message m = message_open(r, codec, file->count, ZEROS);
    m.has_residual = true;
    memcpy(m.in.host, quant_values(file, QUANT_INPUT), m.in.bytes);
    memcpy(m.residual.host, quant_values(file, QUANT_RESIDUAL_IN), m.in.bytes);
    mirror_push(m.in);
    mirror_push(m.residual);

    check_encode(&m, (gw_key){0});
    assert_cuda(gpu->decode(&queue, &codec, m.count, m.code.gpu, &(gw_sink){m.in.gpu}));
    mirror_pull(m.in);
    mirror_pull(m.residual);
    assert_quant_values(file, QUANT_DECODED, m.in.host);
    assert_quant_values(file, QUANT_RESIDUAL_OUT, m.residual.host);
    message_close(&m);
}

static void cuda_quantizer_is_cntks(void **state)
{
    rng r = rng_seeded(8);

    (void)state;
    assert_int_equal(vectors_visit("quant", check_file, &r), QUANT_FILES);
}

int test_codecs(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_quantizer_is_the_cpus),
        cmocka_unit_test(cuda_quantizer_is_cntks),
        cmocka_unit_test(cuda_drive_is_the_cpus),
        cmocka_unit_test(cuda_drive_at_each_width_has_the_cpus_units),
        cmocka_unit_test(cuda_halves_and_warm_up_are_the_cpus),
        cmocka_unit_test(cuda_topk_is_the_cpus),
        cmocka_unit_test(cuda_topk_refuses_what_the_cpu_does),
        cmocka_unit_test(cuda_randk_is_the_cpus),
    };
    return cmocka_run_group_tests_name("codecs", tests, NULL, NULL);
}
