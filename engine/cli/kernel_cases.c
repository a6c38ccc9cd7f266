#include "cli/kernel_cases.h"

#include "base/dtype.h"
#include "cli/table_cases.h"
#include "cli/workload.h"
#include "cuda/gpu.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    IN = 1 << CLI_IN,
    STATE = 1 << CLI_STATE,
    OUT = 1 << CLI_OUT,
    CODE = 1 << CLI_CODE,
    OTHER_CODE = 1 << CLI_OTHER_CODE,
    SUMS = 1 << CLI_SUMS,
    BATCH = 1 << CLI_BATCH,
    KEYS = 1 << CLI_KEYS,
    PLACES = 1 << CLI_STARTS | 1 << CLI_PLACES,
    ROW_STATE = 1 << CLI_ROW_STATE,
    SLOTS = 1 << CLI_SLOTS,
    INDEX = 1 << CLI_INDEX,
    RECORDS = 1 << CLI_RECORDS,
    TALLY = 1 << CLI_TALLY
};

static const struct {
    const char *name;
    unsigned reads, writes; /* whole */
    unsigned alters;        /* in part */
} kernels[CLI_KERNELS] = {
    [CLI_SUM] = {"sum", IN | STATE, OUT},
    [CLI_DIVIDE] = {"divide", OUT, OUT},
    [CLI_SCALE] = {"scale", OUT, OUT},
    [CLI_ADD] = {"add", IN | OUT, OUT},
    [CLI_MOMENTUM] = {"momentum", IN | STATE, STATE | OUT},
    [CLI_NARROW] = {"narrow", OUT, CODE},
    [CLI_WIDEN] = {"widen", CODE, OUT},
    [CLI_SQUARES] = {"squares", IN | STATE | OUT, SUMS},
    [CLI_INSPECT] = {"inspect", OUT, 0},
    [CLI_SPOIL] = {"spoil", OUT, 0, OUT},
    [CLI_FILL] = {"fill", 0, OUT},
    [CLI_COPY] = {"copy", IN, OUT},
    [CLI_ENCODE] = {"encode", IN, CODE},
    [CLI_DECODE] = {"decode", CODE, OUT},
    [CLI_ACCUMULATE] = {"accumulate", CODE | STATE, OUT},
    [CLI_RECODE] = {"recode", CODE | STATE, OUT | OTHER_CODE},
    [CLI_MERGE] = {"merge", CODE | OTHER_CODE, CODE},
    [CLI_INSPECT_CODE] = {"inspect_code", 0, 0},
    [CLI_TABLE_SPLIT] = {"table_split", BATCH, KEYS | PLACES},
    [CLI_TABLE_MERGE] = {"table_merge", IN | PLACES, OUT},
    [CLI_TABLE_SCATTER] = {"table_scatter", OUT | PLACES, IN},
    [CLI_TABLE_ENCODE] = {"table_encode", OUT, CODE},
    [CLI_TABLE_DECODE] = {"table_decode", CODE, OUT},
    [CLI_TABLE_SGD] = {"table_sgd", STATE | OUT, OUT},
    [CLI_TABLE_ADAGRAD] = {"table_adagrad", STATE | OUT | ROW_STATE, OUT | ROW_STATE},
    [CLI_TABLE_ADD] = {"table_add", KEYS | SLOTS | INDEX, SLOTS | INDEX, RECORDS | TALLY},
    [CLI_TABLE_FIND] = {"table_find", KEYS | INDEX, SLOTS},
    [CLI_TABLE_PUT] = {"table_put", STATE | SLOTS, 0, RECORDS},
    [CLI_TABLE_FETCH] = {"table_fetch", SLOTS, OUT},
};

/* So near 1 that no value becomes subnormal, and slow, while a kernel is repeated in place. */
static const double factor = 1 - 0x1p-20;
static const double decay = 0.875;
static const int peers = 7;
static const gw_key key = {1, 2};

const char *cli_kernel_name(cli_kernel kernel)
{
    return kernels[kernel].name;
}

static bool is_tables(const cli_case *c)
{
    return c->kernel >= CLI_TABLE_SPLIT;
}

bool cli_case_exists(const cli_case *c)
{
    switch (c->kernel) {
    case CLI_NARROW:
    case CLI_WIDEN:
        return c->type == GW_F32;
    case CLI_RECODE:
        return c->codec->kind->scheme == GW_RECODED;
    case CLI_MERGE:
        return c->codec->kind->scheme == GW_MERGED;
    case CLI_INSPECT_CODE:
        return c->codec->kind->is_finite != NULL;
    default:
        return c->type == GW_F32 || !is_tables(c);
    }
}

/* What an encoding feeds back; CLI_ARRAYS for nothing. */
static cli_array feedback_of(const cli_case *c)
{
    if (c->kernel != CLI_ENCODE || !c->feedback)
        return CLI_ARRAYS;
    return c->codec->kind->keeps_errors ? CLI_ERRORS : CLI_STATE;
}

static bool is_among(const cli_case *c, cli_array array, unsigned arrays)
{
    return array == feedback_of(c) || (arrays >> array & 1) != 0;
}

size_t cli_case_bytes(const cli_case *c, cli_array array)
{
    if (is_tables(c))
        return cli_table_bytes(c, array);
    if (array == CLI_CODE ||
        (array == CLI_OTHER_CODE && (c->kernel == CLI_MERGE || c->kernel == CLI_RECODE)))
        return c->codec != NULL ? gw_codec_bytes(c->codec, c->count)
                                : c->count * gw_dtype_size(GW_BF16);
    if (array == CLI_ERRORS)
        return array == feedback_of(c) ? c->count : 0;
    if (array == CLI_SUMS)
        return sizeof(gw_squares);
    return array <= CLI_OUT ? c->count * gw_dtype_size(c->type) : 0;
}

size_t cli_case_workspace(const cli_case *c, const gw_cuda_queue *on)
{
    /* An audit follows a coding, and any codec's workspace serves it. */
    const gw_codec raw = {.kind = &gw_raw_class, .type = c->type};

    return c->kernel == CLI_TABLE_SPLIT
               ? cli_table_workspace(c, on)
               : gw_cuda.launchers->workspace(c->codec != NULL ? c->codec : &raw, c->count);
}

bool cli_case_writes(const cli_case *c, cli_array array)
{
    return is_among(c, array, kernels[c->kernel].writes | kernels[c->kernel].alters);
}

/* The first of each block, or all that a sparsifier keeps. */
static size_t inspected_values(const cli_case *c)
{
    if (c->codec->kind->scheme == GW_RECODED)
        return gw_divide_up(c->count, c->codec->block);
    const gw_sparsifier s = {c->type, c->codec->ratio, .least = c->codec->least_kept};
    return gw_sparse_kept(&s, c->count);
}

/* In the arrays that it neither reads nor writes whole. */
static size_t partial_traffic(const cli_case *c)
{
    switch (c->kernel) {
    case CLI_INSPECT_CODE:
        return inspected_values(c) * gw_dtype_size(c->type);
    case CLI_TABLE_ADD:
    case CLI_TABLE_FIND:
        return cli_case_bytes(c, CLI_KEYS); /* the records' keys */
    case CLI_TABLE_PUT:
    case CLI_TABLE_FETCH:
        return cli_case_bytes(c, CLI_OUT); /* the records' rows */
    default:
        return 0;
    }
}

size_t cli_case_traffic(const cli_case *c)
{
    size_t bytes = partial_traffic(c);

    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        bytes += cli_case_bytes(c, array) * (is_among(c, array, kernels[c->kernel].reads) +
                                             is_among(c, array, kernels[c->kernel].writes));
    return bytes;
}

static void *last_out(const cli_case *c, char *const at[])
{
    return at[CLI_OUT] + (c->count - 1) * gw_dtype_size(c->type);
}

cli_array cli_case_stage(const cli_case *c, char *const at[CLI_ARRAYS])
{
    switch (c->kernel) {
    case CLI_INSPECT: /* The last value, so that it must read them all to find it. */
        gw_values_fill(c->type, 1, last_out(c, at), INFINITY);
        return CLI_OUT;
    case CLI_INSPECT_CODE:
        gw_values_fill(c->type, 1, at[CLI_CODE] + gw_codec_key_bytes(c->codec), NAN);
        return CLI_CODE;
    case CLI_MERGE:
        cli_draw_values(c->type, cli_case_bytes(c, CLI_CODE) / gw_dtype_size(c->type),
                        CLI_OTHER_CODE, at[CLI_OTHER_CODE]);
        return CLI_OTHER_CODE;
    case CLI_TABLE_SPLIT:
        cli_table_list_keys(c, (uint64_t *)at[CLI_BATCH]);
        return CLI_BATCH;
    default:
        return CLI_ARRAYS;
    }
}

static gw_floats floats(const cli_case *c, char *const at[], cli_array array)
{
    return (gw_floats){array == CLI_CODE ? GW_BF16 : c->type, at[array]};
}

static gw_sink sink_of(const cli_case *c, char *const at[])
{
    return (gw_sink){at[CLI_OUT], c->kernel == CLI_ACCUMULATE ? at[CLI_STATE] : NULL, 1};
}

static gw_sink sum_for(int peer, char *const at[])
{
    return (gw_sink){at[CLI_OUT], at[peer == 0 ? CLI_STATE : CLI_OUT], 1};
}

static int launch_recode(const cli_case *c, const gw_cuda_queue *on, char *const at[])
{
    const gw_launchers *gpu = gw_cuda.launchers;
    const gw_sink total = {at[CLI_OUT]};
    int error = 0;

    for (int peer = 0; peer < peers && error == 0; peer++) {
        const gw_sink sum = sum_for(peer, at);
        error = gpu->decode(on, c->codec, c->count, at[CLI_CODE], &sum);
    }
    if (error == 0)
        error = gpu->encode(on, c->codec, key, c->count, total.out, NULL, at[CLI_OTHER_CODE]);
    return error == 0 ? gpu->decode(on, c->codec, c->count, at[CLI_OTHER_CODE], &total) : error;
}

static int run_recode(const cli_case *c, char *const at[])
{
    const gw_sink total = {at[CLI_OUT]};
    int error = 0;

    for (int peer = 0; peer < peers && error == 0; peer++) {
        const gw_sink sum = sum_for(peer, at);
        error = gw_codec_decode(c->codec, c->count, at[CLI_CODE], &sum);
    }
    if (error == 0)
        error = gw_codec_encode(c->codec, key, c->count, total.out, NULL, at[CLI_OTHER_CODE]);
    return error == 0 ? gw_codec_decode(c->codec, c->count, at[CLI_OTHER_CODE], &total) : error;
}

int cli_case_launch(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS])
{
    const gw_launchers *gpu = gw_cuda.launchers;
    const gw_sink sink = sink_of(c, at);

    switch (c->kernel) {
    case CLI_SUM:
        return gpu->reduce(on, GW_OP_SUM, c->count, floats(c, at, CLI_IN), floats(c, at, CLI_STATE),
                           1, floats(c, at, CLI_OUT));
    case CLI_DIVIDE:
        return gpu->divide(on, c->type, c->count, at[CLI_OUT], factor);
    case CLI_SCALE:
        return gpu->scale(on, c->type, c->count, at[CLI_OUT], factor);
    case CLI_ADD:
        return gpu->add(on, c->type, c->count, at[CLI_OUT], at[CLI_IN], factor);
    case CLI_MOMENTUM:
        return gpu->momentum(on, c->type, c->count, at[CLI_OUT], at[CLI_STATE], at[CLI_IN], decay);
    case CLI_NARROW:
        return gpu->convert(on, c->count, floats(c, at, CLI_CODE), floats(c, at, CLI_OUT));
    case CLI_WIDEN:
        return gpu->convert(on, c->count, floats(c, at, CLI_OUT), floats(c, at, CLI_CODE));
    case CLI_SQUARES:
        return gpu->squares(on, c->type, c->count, at[CLI_IN], at[CLI_OUT], at[CLI_STATE],
                            (gw_squares *)at[CLI_SUMS]);
    case CLI_INSPECT:
        return gpu->inspect(on, c->type, c->count, at[CLI_OUT]);
    case CLI_SPOIL:
        return gpu->spoil(on, c->type, c->count, at[CLI_OUT]);
    case CLI_FILL:
        return gpu->fill(on, c->type, c->count, at[CLI_OUT], factor);
    case CLI_COPY:
        return gpu->copy(on, at[CLI_OUT], at[CLI_IN], cli_case_bytes(c, CLI_IN));
    case CLI_ENCODE:
        return gpu->encode(on, c->codec, key, c->count, at[CLI_IN],
                           c->feedback ? at[feedback_of(c)] : NULL, at[CLI_CODE]);
    case CLI_DECODE:
    case CLI_ACCUMULATE:
        return gpu->decode(on, c->codec, c->count, at[CLI_CODE], &sink);
    case CLI_RECODE:
        return launch_recode(c, on, at);
    case CLI_MERGE:
        return gpu->merge(on, c->codec, cli_case_bytes(c, CLI_CODE), at[CLI_CODE],
                          at[CLI_OTHER_CODE], 1, at[CLI_CODE]);
    case CLI_INSPECT_CODE:
        return gpu->inspect_code(on, c->codec, c->count, at[CLI_CODE]);
    default:
        return cli_table_launch(c, on, at);
    }
}

int cli_case_run(const cli_case *c, char *const at[CLI_ARRAYS])
{
    const gw_kernels *cpu = gw_isa_kernels(gw_isa_fastest(), c->type);
    const gw_sink sink = sink_of(c, at);

    switch (c->kernel) {
    case CLI_SUM:
        cpu->reduce(GW_OP_SUM, c->count, at[CLI_IN], at[CLI_STATE], 1, at[CLI_OUT]);
        return 0;
    case CLI_DIVIDE:
        cpu->divide(c->count, factor, at[CLI_OUT]);
        return 0;
    case CLI_SCALE:
        gw_values_scale(c->type, c->count, at[CLI_OUT], factor);
        return 0;
    case CLI_ADD:
        gw_values_add(c->type, c->count, at[CLI_OUT], at[CLI_IN], factor);
        return 0;
    case CLI_MOMENTUM:
        gw_values_momentum(c->type, c->count, at[CLI_OUT], at[CLI_STATE], at[CLI_IN], decay);
        return 0;
    case CLI_NARROW:
        gw_half_convert(c->count, floats(c, at, CLI_CODE), floats(c, at, CLI_OUT));
        return 0;
    case CLI_WIDEN:
        gw_half_convert(c->count, floats(c, at, CLI_OUT), floats(c, at, CLI_CODE));
        return 0;
    case CLI_SQUARES:
        *(gw_squares *)at[CLI_SUMS] =
            gw_values_squares(c->type, c->count, at[CLI_IN], at[CLI_OUT], at[CLI_STATE]);
        return 0;
    case CLI_INSPECT:
        return !gw_values_finite(c->type, c->count, at[CLI_OUT]);
    case CLI_SPOIL: /* The inspection has left one infinity. */
        gw_values_fill(c->type, 1, last_out(c, at), NAN);
        return 0;
    case CLI_FILL:
        gw_values_fill(c->type, c->count, at[CLI_OUT], factor);
        return 0;
    case CLI_COPY:
        memcpy(at[CLI_OUT], at[CLI_IN], cli_case_bytes(c, CLI_IN));
        return 0;
    case CLI_ENCODE:
        return gw_codec_encode(c->codec, key, c->count, at[CLI_IN],
                               c->feedback ? at[feedback_of(c)] : NULL, at[CLI_CODE]);
    case CLI_DECODE:
    case CLI_ACCUMULATE:
        return gw_codec_decode(c->codec, c->count, at[CLI_CODE], &sink);
    case CLI_RECODE:
        return run_recode(c, at);
    case CLI_MERGE:
        gw_codec_merge(c->codec, cli_case_bytes(c, CLI_CODE), at[CLI_CODE], at[CLI_OTHER_CODE], 1,
                       at[CLI_CODE]);
        return 0;
    case CLI_INSPECT_CODE:
        return !gw_codec_is_finite(c->codec, c->count, at[CLI_CODE]);
    default:
        cli_table_run(c, at);
        return 0;
    }
}

/* As close as sums of the same positive terms are, in any two orders. */
static bool is_near(const cli_case *c, double a, double b)
{
    return fabs(a - b) <= (double)c->count * DBL_EPSILON * b;
}

bool cli_case_agrees(const cli_case *c, cli_array array, const void *gpus, const void *cpus,
                     size_t bytes)
{
    if (array == CLI_SUMS) {
        const gw_squares *a = gpus, *b = cpus;
        return is_near(c, a->in, b->in) && is_near(c, a->coded, b->coded) &&
               is_near(c, a->lost, b->lost);
    }
    /* Threads race for their slots, so only the count of keys added and not found is fixed. */
    if (c->kernel == CLI_TABLE_ADD && array != CLI_TALLY)
        return true;
    return memcmp(gpus, cpus, bytes) == 0;
}
