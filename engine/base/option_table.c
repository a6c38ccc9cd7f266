#include "base/option_table.h"

#include "base/array.h"

#include <float.h>

#define FIELD(name) .key = #name, .offset = offsetof(gw_options, name)
#define CHOICE(name, ...)                                                   \
    FIELD(name), .kind = GW_OPTION_CHOICE, .choices = (const char *const[]) \
    {                                                                       \
        __VA_ARGS__, NULL                                                   \
    }

enum {
    REDUCED = GW_SCOPE_ALLREDUCE | GW_SCOPE_SYNC | GW_SCOPE_TENSOR,
    MOVED = REDUCED | GW_SCOPE_MOVE,
    CODED = REDUCED | GW_SCOPE_CODING,
    AWAITED = GW_SCOPE_ENGINE | GW_SCOPE_ALLREDUCE | GW_SCOPE_MOVE | GW_SCOPE_BARRIER |
              GW_SCOPE_SYNC | GW_SCOPE_PLAN | GW_SCOPE_TABLE | GW_SCOPE_PIPELINE,
    PLACED = GW_SCOPE_ENGINE | GW_SCOPE_TOPOLOGY
};

/* One bit stands for all registered codecs. */
#define CODEC(name) (1 << GW_CODEC_##name)
enum {
    LEVELS = CODEC(2BIT) | CODEC(4BIT) | CODEC(8BIT) | CODEC(16BIT) | CODEC(32BIT),
    BLOCKED = CODEC(1BIT) | LEVELS | CODEC(DRIVE) | CODEC(REGISTERED),
    SPARSE = CODEC(TOPK) | CODEC(RANDK) | CODEC(REGISTERED),
    RANDOM = CODEC(DRIVE) | CODEC(RANDK) | CODEC(REGISTERED),
    LOSSY = (2 * CODEC(REGISTERED) - 1) & ~CODEC(NONE)
};

/* Choices stand in the order of their enumerators in options.h. */
const gw_option gw_option_table[] = {
    {CHOICE(op, "sum", "mean", "max", "min"), .scopes = REDUCED | GW_SCOPE_TABLE},
    {CHOICE(algo, "auto", "striped", "ring", "tree", "halving", "hierarchical", "oneshot"),
     .scopes = MOVED},
    {CHOICE(codec, "none", "1bit", "2bit", "4bit", "8bit", "16bit", "32bit", "drive", "topk",
            "randk", "fp16", "bf16"),
     .scopes = CODED | GW_SCOPE_TABLE | GW_SCOPE_PIPELINE},
    {FIELD(block), .scopes = CODED | GW_SCOPE_PIPELINE, .codecs = BLOCKED, .kind = GW_OPTION_WHOLE,
     .least = 1, .most = 0x1p24, .expected = "a whole number from 1 to 16777216"},
    {FIELD(bits), .scopes = CODED, .codecs = CODEC(DRIVE), .kind = GW_OPTION_WHOLE, .least = 1,
     .most = 4, .expected = "1, 2, 3 or 4"},
    {FIELD(shape), .scopes = GW_SCOPE_ALLREDUCE | GW_SCOPE_TENSOR, .kind = GW_OPTION_SHAPE,
     .expected = "the tensor's dimensions, slowest first, such as 768x3072"},
    {CHOICE(threshold, "zero", "mean"), .scopes = CODED, .codecs = CODEC(1BIT)},
    {FIELD(range), .scopes = CODED | GW_SCOPE_PIPELINE, .codecs = LEVELS, .kind = GW_OPTION_REAL,
     .least = 1e-3, .most = 1e3, .expected = "a number from 0.001 to 1000", .automatic = true},
    {FIELD(ratio), .scopes = CODED, .codecs = SPARSE, .kind = GW_OPTION_REAL, .dimension = GW_SHARE,
     .least = DBL_MIN, .most = 1, .expected = "a number above 0 and at most 1, such as 0.01 or 1%"},
    {FIELD(seed), .scopes = CODED | GW_SCOPE_TABLE, .codecs = RANDOM, .kind = GW_OPTION_WHOLE,
     .least = 0, .most = 0x1p53 - 1, .expected = "a whole number from 0 to 2^53 - 1"},
    {CHOICE(feedback, "auto", "on", "off"), .scopes = CODED, .codecs = LOSSY},
    {FIELD(momentum), .scopes = REDUCED, .kind = GW_OPTION_REAL, .dimension = GW_SHARE, .least = 0,
     .most = 0.999999, .expected = "a number from 0 to 0.999999"},
    {FIELD(warmup), .scopes = REDUCED, .codecs = LOSSY, .kind = GW_OPTION_WHOLE, .least = 0,
     .most = 1e15, .expected = "a whole number of steps"},
    {FIELD(audit), .scopes = REDUCED, .kind = GW_OPTION_SWITCH},
    {FIELD(self), .scopes = REDUCED, .codecs = LOSSY, .kind = GW_OPTION_SWITCH},
    {FIELD(chunk), .scopes = MOVED | GW_SCOPE_TABLE, .kind = GW_OPTION_WHOLE, .dimension = GW_BYTES,
     .least = 1, .most = 0x1p28, .expected = "a size from 1B to 256MiB", .automatic = true},
    {CHOICE(relay, "auto", "on", "off"), .scopes = MOVED | GW_SCOPE_TABLE},
    {FIELD(bucket), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_WHOLE, .dimension = GW_BYTES,
     .least = 1, .most = 0x1p40, .expected = "a size from 1B to 1TiB", .automatic = true},
    {FIELD(staleness), .scopes = GW_SCOPE_SYNC | GW_SCOPE_TABLE, .kind = GW_OPTION_WHOLE,
     .least = 0, .most = 255, .expected = "a whole number from 0 to 255"},
    {CHOICE(lag, "fixed", "bounded"), .scopes = GW_SCOPE_SYNC},
    {FIELD(lookahead), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_SWITCH},
    {FIELD(scatter), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_SWITCH},
    {CHOICE(nonfinite, "propagate", "skip"), .scopes = GW_SCOPE_SYNC},
    {CHOICE(exchange, "gradients", "weights"), .scopes = GW_SCOPE_SYNC},
    {FIELD(period), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_WHOLE, .least = 1, .most = 1e6,
     .expected = "a whole number of steps from 1 to 1000000"},
    {FIELD(outer_lr), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_REAL, .least = 1e-6, .most = 10,
     .expected = "a number from 0.000001 to 10"},
    {FIELD(outer_momentum), .scopes = GW_SCOPE_SYNC, .kind = GW_OPTION_REAL, .dimension = GW_SHARE,
     .least = 0, .most = 0.999999, .expected = "a number from 0 to 0.999999"},
    {CHOICE(optimizer, "sgd", "adagrad"), .scopes = GW_SCOPE_TABLE},
    {FIELD(lr), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_REAL, .least = 0, .most = 1e30,
     .expected = "a number from 0 to 1e30"},
    {FIELD(g0), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_REAL, .least = 1e-30, .most = 1e30,
     .expected = "a number from 1e-30 to 1e30"},
    {FIELD(bound), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_REAL, .least = 1e-30, .most = 1e30,
     .expected = "a number from 1e-30 to 1e30"},
    {CHOICE(init, "uniform", "zero"), .scopes = GW_SCOPE_TABLE},
    {FIELD(admit), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_WHOLE, .least = 1, .most = 1e6,
     .expected = "a whole number from 1 to 1000000"},
    {FIELD(capacity), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_WHOLE, .least = 1, .most = 1e15,
     .expected = "none, or a whole number of rows from 1 to 1e15", .optional = true},
    {FIELD(memory), .scopes = GW_SCOPE_TABLE, .kind = GW_OPTION_WHOLE, .dimension = GW_BYTES,
     .least = 0x1p14, .most = 0x1p50, .expected = "a size of at least 16KiB", .automatic = true,
     .limit = true},
    {CHOICE(device, "host", "cuda"), .scopes = GW_SCOPE_TABLE, .local = true},
    {CHOICE(schedule, "1f1b", "gpipe", "interleaved", "zero-bubble"), .scopes = GW_SCOPE_PIPELINE},
    {FIELD(stages), .scopes = GW_SCOPE_PIPELINE, .kind = GW_OPTION_WHOLE, .least = 1, .most = 4096,
     .expected = "a whole number from 1 to 4096", .automatic = true},
    {FIELD(microbatches), .scopes = GW_SCOPE_PIPELINE, .kind = GW_OPTION_WHOLE, .least = 1,
     .most = 65536, .expected = "a whole number from 1 to 65536"},
    {FIELD(replicas), .scopes = GW_SCOPE_PIPELINE, .kind = GW_OPTION_WHOLE, .least = 1,
     .most = 0x1p20, .expected = "a whole number from 1 to 1048576"},
    {FIELD(depth), .scopes = GW_SCOPE_PLAN, .kind = GW_OPTION_WHOLE, .least = 1, .most = 1024,
     .expected = "a whole number from 1 to 1024"},
    {FIELD(timeout), .scopes = AWAITED, .kind = GW_OPTION_REAL, .dimension = GW_SECONDS,
     .least = 1e-3, .most = 1e9, .expected = "a time of at least 1ms, such as 30s, or inf",
     .limit = true, .local = true},
    {FIELD(topology), .scopes = PLACED, .kind = GW_OPTION_TEXT, .local = true},
    {CHOICE(transport, "auto", "mpi", "ucx"), .scopes = GW_SCOPE_ENGINE},
    {CHOICE(gpu_transport, "auto", "ipc", "nccl", "mpi", "staging"), .scopes = GW_SCOPE_ENGINE},
    {FIELD(hosts), .scopes = PLACED, .kind = GW_OPTION_WHOLE, .least = 1, .most = 0x1p20,
     .expected = "a whole number from 1 to 1048576", .automatic = true},
    {FIELD(link), .scopes = PLACED, .kind = GW_OPTION_REAL, .dimension = GW_BYTES_PER_SECOND,
     .least = 1e3 / 8, .most = 1e15 / 8,
     .expected = "a rate such as 25Gbit or 25Gb/s in bits, or 3GB/s in bytes", .automatic = true,
     .local = true},
    {FIELD(threads), .scopes = PLACED, .kind = GW_OPTION_WHOLE, .least = 1, .most = 1024,
     .expected = "a whole number from 1 to 1024", .automatic = true, .local = true},
    {FIELD(trace), .scopes = GW_SCOPE_ENGINE, .kind = GW_OPTION_TEXT},
    {FIELD(trace_memory), .scopes = GW_SCOPE_ENGINE, .kind = GW_OPTION_WHOLE, .dimension = GW_BYTES,
     .least = 0x1p16, .most = 0x1p40, .expected = "a size from 64KiB to 1TiB", .local = true},
    {.key = NULL},
};

_Static_assert(GW_LENGTH(gw_option_table) <= 64, "gw_options.given has a bit for each option");

gw_options gw_options_default(void)
{
    return (gw_options){.block = 1024,
                        .bits = 1,
                        .ratio = 0.01,
                        .period = 1,
                        .outer_lr = 0.8,
                        .outer_momentum = 0.3,
                        .lr = 0.05,
                        .g0 = 3,
                        .bound = 10,
                        .admit = 1,
                        .microbatches = 1,
                        .replicas = 1,
                        .depth = 1,
                        .trace_memory = 64 << 20,
                        .timeout = 600};
}
