#include "cli/kernel_cases.h"

#include "base/dtype.h"
#include "runtime/gpu.h"

#include <string.h>

enum {
    IN = 1 << CLI_IN,
    STATE = 1 << CLI_STATE,
    OUT = 1 << CLI_OUT,
    CODE = 1 << CLI_CODE
};

static const struct {
    const char *name;
    unsigned reads, writes;
} kernels[CLI_KERNELS] = {
    [CLI_SUM] = {"sum", IN | STATE, OUT},
    [CLI_DIVIDE] = {"divide", OUT, OUT},
    [CLI_SCALE] = {"scale", OUT, OUT},
    [CLI_ADD] = {"add", IN | OUT, OUT},
    [CLI_MOMENTUM] = {"momentum", IN | STATE, STATE | OUT},
    [CLI_NARROW] = {"narrow", OUT, CODE},
    [CLI_WIDEN] = {"widen", CODE, OUT},
    [CLI_INSPECT] = {"inspect", OUT, 0},
    [CLI_FILL] = {"fill", 0, OUT},
    [CLI_COPY] = {"copy", IN, OUT},
    [CLI_ENCODE] = {"encode", IN, CODE},
    [CLI_DECODE] = {"decode", CODE, OUT},
    [CLI_ACCUMULATE] = {"accumulate", CODE | STATE, OUT},
};

/* So near 1 that no value becomes subnormal, and slow, while a kernel is repeated in place. */
static const double factor = 1 - 0x1p-20;
static const double decay = 0.875;
static const gw_key key = {1, 2};

const char *cli_kernel_name(cli_kernel kernel)
{
    return kernels[kernel].name;
}

size_t cli_case_bytes(const cli_case *c, cli_array array)
{
    if (array != CLI_CODE)
        return c->count * gw_dtype_size(c->type);
    return c->codec != NULL ? gw_codec_bytes(c->codec, c->count)
                            : c->count * gw_dtype_size(GW_BF16);
}

static bool is_among(const cli_case *c, cli_array array, unsigned arrays)
{
    const bool is_residual = c->kernel == CLI_ENCODE && c->feedback && array == CLI_STATE;
    return is_residual || (arrays >> array & 1) != 0;
}

bool cli_case_writes(const cli_case *c, cli_array array)
{
    return is_among(c, array, kernels[c->kernel].writes);
}

size_t cli_case_traffic(const cli_case *c)
{
    size_t bytes = 0;

    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        bytes += cli_case_bytes(c, array) *
                 (is_among(c, array, kernels[c->kernel].reads) + cli_case_writes(c, array));
    return bytes;
}

static gw_floats floats(const cli_case *c, void *const at[], cli_array array)
{
    return (gw_floats){array == CLI_CODE ? GW_BF16 : c->type, at[array]};
}

static gw_sink sink_of(const cli_case *c, void *const at[])
{
    return (gw_sink){at[CLI_OUT], c->kernel == CLI_ACCUMULATE ? at[CLI_STATE] : NULL, 1};
}

int cli_case_launch(const cli_case *c, const gw_cuda_queue *on, void *const at[CLI_ARRAYS])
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
    case CLI_INSPECT:
        return gpu->inspect(on, c->type, c->count, at[CLI_OUT]);
    case CLI_FILL:
        return gpu->fill(on, c->type, c->count, at[CLI_OUT], factor);
    case CLI_COPY:
        return gpu->copy(on, at[CLI_OUT], at[CLI_IN], cli_case_bytes(c, CLI_IN));
    case CLI_ENCODE:
        return gpu->encode(on, c->codec, key, c->count, at[CLI_IN],
                           c->feedback ? at[CLI_STATE] : NULL, at[CLI_CODE]);
    default:
        return gpu->decode(on, c->codec, c->count, at[CLI_CODE], &sink);
    }
}

int cli_case_run(const cli_case *c, void *const at[CLI_ARRAYS])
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
    case CLI_INSPECT:
        return !gw_values_finite(c->type, c->count, at[CLI_OUT]);
    case CLI_FILL:
        gw_values_fill(c->type, c->count, at[CLI_OUT], factor);
        return 0;
    case CLI_COPY:
        memcpy(at[CLI_OUT], at[CLI_IN], cli_case_bytes(c, CLI_IN));
        return 0;
    case CLI_ENCODE:
        return gw_codec_encode(c->codec, key, c->count, at[CLI_IN],
                               c->feedback ? at[CLI_STATE] : NULL, at[CLI_CODE]);
    default:
        return gw_codec_decode(c->codec, c->count, at[CLI_CODE], &sink);
    }
}
