#include "tests/codelets/kernel_cases.h"

#include "tests/support/values.h"

#include <float.h>
#include <string.h>

enum {
    GUARD = 128,
    GUARD_BYTE = 0xa5
};

typedef struct trial {
    unsigned short random[3];
    const gw_kernels *kernels;
    kernel_outcome outcome;
    gw_dtype type;
    size_t count, bytes;
    gw_drive drive;
    gw_sparsifier sparsifier;
} trial;

/* Memory at a random alignment, between guard bytes. */
typedef struct area {
    uint8_t *memory, *data;
    size_t bytes;
} area;

uint64_t kernel_digest(uint64_t digest, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
    return digest;
}

static size_t below(trial *t, size_t limit)
{
    return (size_t)(erand48(t->random) * (double)limit);
}

#define PICK(t, array) ((array)[below(t, GW_LENGTH(array))])

static area area_new(trial *t, size_t bytes, size_t unit)
{
    const size_t before = GUARD + (below(t, 2) == 0 ? 0 : unit * below(t, 16));
    area a = {.memory = must_allocate(before + bytes + GUARD, 1), .bytes = bytes};

    a.data = a.memory + before;
    memset(a.memory, GUARD_BYTE, before + bytes + GUARD);
    return a;
}

static void area_free(trial *t, area a)
{
    for (size_t i = 0; i < GUARD; i++)
        t->outcome.strayed |= *(a.data - 1 - i) != GUARD_BYTE || a.data[a.bytes + i] != GUARD_BYTE;
    free(a.memory);
}

/* Mostly ordinary, or else anywhere from the subnormal to the largest. */
static double draw_scale(trial *t)
{
    const int top = t->type == GW_F32 ? FLT_MAX_EXP - 1 : DBL_MAX_EXP - 1;
    const int span = 2 * top + 20;

    if (below(t, 4) != 0)
        return 1;
    return ldexp(1, top - (int)below(t, below(t, 4) == 0 ? 4 : (size_t)span));
}

static void draw_block(trial *t, void *values, size_t n, bool finite)
{
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    const double scale = draw_scale(t);
    const size_t kind = below(t, 10);

    for (size_t i = 0; i < n; i++) {
        const double x = 2 * erand48(t->random) - 1;
        const double ties = trunc(3 * x) / 2;
        const double outliers = fabs(x) > 0.99 ? x : x / 1024;
        const double kinds[] = {x * 0, 0.75, fabs(x), -fabs(x), ties, outliers};
        value_set(t->type, values, i, scale * (kind < GW_LENGTH(kinds) ? kinds[kind] : x));
    }
    if (!finite && below(t, 12) == 0) {
        const size_t at = below(t, n);
        value_set(t->type, values, at, PICK(t, strange));
    }
}

static area draw_values(trial *t, bool finite)
{
    const size_t size = value_size(t->type);
    const size_t block = t->outcome.quantizer.block;
    const area a = area_new(t, t->bytes, size);

    for (size_t first = 0; first < t->count; first += block)
        draw_block(t, a.data + first * size, GW_MIN(block, t->count - first), finite);
    return a;
}

/* The sign and payload of a computed NaN depend on the processor. */
static void record(trial *t, kernel_part part, const void *values)
{
    uint64_t digest = 1;

    for (size_t i = 0; i < t->count; i++) {
        const double x = value_at(t->type, values, i);
        digest = kernel_digest(digest, &(double){isnan(x) ? NAN : x}, sizeof x);
    }
    t->outcome.digests[part] = digest;
}

static double draw_divisor(trial *t)
{
    static const double divisors[] = {1, 1, 2, 3, 7, 8, 0.5, -4, 0x1p127, 0x1p-127};
    return PICK(t, divisors);
}

static size_t code_bytes(const trial *t)
{
    switch (t->outcome.codec) {
    case CASE_QUANTIZER:
        return gw_quantized_bytes(&t->outcome.quantizer, t->count);
    case CASE_DRIVE:
        return gw_drive_bytes(&t->drive, t->count);
    case CASE_TOPK:
        return gw_topk_bytes(&t->sparsifier, t->count);
    default:
        return gw_randk_bytes(&t->sparsifier, t->count);
    }
}

static void encode(const trial *t, const void *in, void *residual, void *code)
{
    if (t->outcome.codec == CASE_QUANTIZER)
        t->kernels->quantize(&t->outcome.quantizer, t->count, in, residual, code);
    else if (t->outcome.codec == CASE_DRIVE)
        t->kernels->drive_encode(&t->drive, t->count, in, residual, code);
    else if (t->outcome.codec == CASE_TOPK)
        t->kernels->topk_encode(&t->sparsifier, t->count, in, residual, code);
    else
        t->kernels->randk_encode(&t->sparsifier, t->count, in, residual, code);
}

static void decode(const trial *t, const void *code, const gw_sink *sink)
{
    if (t->outcome.codec == CASE_QUANTIZER)
        t->kernels->unquantize(&t->outcome.quantizer, t->count, code, sink);
    else if (t->outcome.codec == CASE_DRIVE)
        t->kernels->drive_decode(&t->drive, t->count, code, sink);
    else if (t->outcome.codec == CASE_RANDK)
        t->kernels->randk_decode(&t->sparsifier, t->count, code, sink);
    else if (!t->kernels->topk_decode(&t->sparsifier, t->count, code, sink))
        abort();
}

static void run_decoder(trial *t, const void *code, kernel_part part)
{
    const area base = draw_values(t, false);
    const area out = area_new(t, t->bytes, value_size(t->type));
    gw_sink sink = {.base = part == PART_ACCUMULATED ? base.data : NULL};

    sink.out = below(t, 2) == 0 ? out.data : base.data;
    sink.divisor = draw_divisor(t);
    sink.stream = below(t, 2) == 0;
    if (part == PART_POURED) {
        sink.base = below(t, 2) == 0 ? base.data : NULL;
        t->kernels->pour(t->count, code, &sink);
        t->kernels->end_stream();
    } else if (part == PART_PAIRED) {
        gw_drive drives[] = {t->drive, t->drive};
        drives[1].key++;
        t->kernels->drive_decode_pair(drives, t->count, (const void *[]){code, code}, &sink);
    } else {
        decode(t, code, &sink);
    }
    record(t, part, sink.out);
    area_free(t, base);
    area_free(t, out);
}

static void run_codec(trial *t)
{
    const area in = draw_values(t, false);
    const area residual = draw_values(t, true);
    const area code = area_new(t, code_bytes(t), 1);
    const size_t feedback = below(t, 3);

    if (feedback == 1)
        memset(residual.data, 0, t->bytes);
    const uint64_t before = kernel_digest(1, in.data, t->bytes);
    encode(t, in.data, feedback > 0 ? residual.data : NULL, code.data);
    t->outcome.strayed |= kernel_digest(1, in.data, t->bytes) != before;
    t->outcome.digests[PART_CODE] = kernel_digest(1, code.data, code.bytes);
    record(t, PART_RESIDUAL, residual.data);
    run_decoder(t, code.data, PART_DECODED);
    run_decoder(t, code.data, PART_ACCUMULATED);
    if (t->outcome.codec == CASE_DRIVE) {
        run_decoder(t, code.data, PART_PAIRED);
        run_decoder(t, in.data, PART_POURED);
    }
    area_free(t, in);
    area_free(t, residual);
    area_free(t, code);
}

static void run_reductions(trial *t)
{
    area areas[3];

    for (size_t i = 0; i < GW_LENGTH(areas); i++)
        areas[i] = draw_values(t, false);
    void *out = PICK(t, areas).data;
    const gw_op op = (gw_op)below(t, 3);
    t->kernels->reduce(op, t->count, areas[0].data, areas[1].data, draw_divisor(t), out);
    record(t, PART_REDUCED, out);
    t->kernels->divide(t->count, draw_divisor(t), out);
    record(t, PART_DIVIDED, out);
    for (size_t i = 0; i < GW_LENGTH(areas); i++)
        area_free(t, areas[i]);
}

/* The bits of floats serve as integers, of the same width or of a byte. */
static void run_integers(trial *t, const gw_isa *isa)
{
    const gw_dtype types[] = {GW_I8, GW_U8, t->type == GW_F32 ? GW_I32 : GW_I64,
                              t->type == GW_F32 ? GW_U32 : GW_U64};
    const gw_dtype type = PICK(t, types);
    const gw_op op = (gw_op)below(t, 3);
    area areas[3];

    for (size_t i = 0; i < GW_LENGTH(areas); i++)
        areas[i] = draw_values(t, true);
    void *out = PICK(t, areas).data;
    isa->reduce_integers(type, op, t->count, areas[0].data, areas[1].data, out);
    t->outcome.digests[PART_INTEGERS] = kernel_digest(1, out, t->bytes);
    for (size_t i = 0; i < GW_LENGTH(areas); i++)
        area_free(t, areas[i]);
}

static void draw_codec(trial *t)
{
    static const kernel_codec others[] = {CASE_DRIVE, CASE_DRIVE, CASE_TOPK, CASE_RANDK};
    static const double ratios[] = {0.001, 0.01, 0.01, 0.3, 0.7, 1};
    static const size_t columns[] = {0, 0, 0, 1, 2, 3, 9, 33, 64, 1100};
    gw_quantizer *q = &t->outcome.quantizer;

    if (below(t, 3) != 0)
        return;
    t->outcome.codec = PICK(t, others);
    q->block = (size_t)GW_DRIVE_MIN_BLOCK << below(t, below(t, 8) == 0 ? 10 : 6);
    t->drive = (gw_drive){t->type, q->block, .key = below(t, 1000)};
    t->drive.bits = 1 + (int)below(t, GW_DRIVE_MAX_BITS);
    t->drive.rows.columns = PICK(t, columns);
    t->drive.rows.first_column = below(t, t->drive.rows.columns);
    t->sparsifier = (gw_sparsifier){t->type, PICK(t, ratios), .step = t->drive.key};
    t->sparsifier.unbiased = below(t, 2) == 0;
}

kernel_outcome kernel_case_run(const gw_isa *isa, int number)
{
    static const size_t blocks[] = {1, 2, 7, 31, 32, 32, 33, 63, 64, 65, 96, 100, 128, 257, 1024};
    static const int widths[] = {1, 1, 2, 4, 8, 16, 32};
    static const double ranges[] = {0, 0, 0, 4, 4, 2, 0.001, 1000};
    const uint32_t seed = (uint32_t)number * 2654435761U;
    trial t = {.random = {1, (unsigned short)seed, (unsigned short)(seed >> 16)}};
    gw_quantizer *q = &t.outcome.quantizer;

    /* One draw a statement: compilers evaluate arguments and initializers in different orders. */
    q->type = t.type = below(&t, 2) == 0 ? GW_F32 : GW_F64;
    q->bits = PICK(&t, widths);
    q->block = PICK(&t, blocks);
    q->mean_threshold = below(&t, 2) == 0;
    q->range = PICK(&t, ranges);
    draw_codec(&t);
    t.count = q->block * below(&t, 3);
    t.count += below(&t, 3) == 0 ? q->block : below(&t, q->block);
    t.bytes = t.count * value_size(t.type);
    t.kernels = gw_isa_kernels(isa, t.type);
    t.outcome.count = t.count;

    run_codec(&t);
    if (t.outcome.codec == CASE_QUANTIZER)
        run_reductions(&t);
    if (t.outcome.codec == CASE_RANDK)
        run_integers(&t, isa);
    return t.outcome;
}
