/*
 * Times each instruction set's codec kernels as a ratio to memcpy() of the same tensor.
 * An argument keeps the rows whose options contain it.
 */
#include "base/clock.h"
#include "codelets/codecs/codec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    COUNT = 25557032,
    CHUNK = 1 << 18,
    ROUNDS = 15
};

typedef enum pass {
    COPY,
    ENCODE,
    DECODE,
    PASSES
} pass;

typedef struct arrays {
    float *in, *out;
    char *state, *code;
} arrays;

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[ROUNDS])
{
    qsort(times, ROUNDS, sizeof *times, by_value);
    return times[ROUNDS / 2];
}

/* Goes over the tensor's chunks in turn, as an exchange does. Returns the size of their codes. */
static size_t run_pass(const gw_isa *isa, const gw_options *options, pass which, int step,
                       const arrays *a)
{
    const size_t state_size = gw_codec_keeps_errors(options)      ? 1
                              : gw_codec_keeps_residuals(options) ? sizeof(float)
                                                                  : 0;
    gw_codec whole = gw_codec_make(options, GW_F32);
    char *code = a->code;

    whole.isa = isa;
    for (size_t first = 0; first < COUNT; first += CHUNK) {
        const size_t n = GW_MIN(CHUNK, COUNT - first);
        const gw_codec codec = gw_codec_at(whole, NULL, NULL, 1, first);
        const gw_sink sink = {.out = a->out + first, .stream = true};

        if (which == ENCODE)
            gw_codec_encode(&codec, gw_codec_key(&codec, (gw_occasion){(uint64_t)step, first}), n,
                            a->in + first, state_size > 0 ? a->state + first * state_size : NULL,
                            code);
        else
            gw_codec_decode(&codec, n, code, &sink);
        code += gw_codec_bytes(&codec, n);
    }
    return (size_t)(code - a->code);
}

/* The passes take turns, so that a noisy moment hits them alike. */
static bool print_row(const gw_isa *isa, const char *text, const arrays *a)
{
    gw_options options = gw_options_default();
    double times[PASSES][ROUNDS];
    size_t bytes = 0;

    if (gw_options_parse(&options, text, GW_SCOPE_ALLREDUCE) != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        return false;
    }
    memset(a->state, 0, COUNT * sizeof(float));
    for (int round = 0; round < ROUNDS; round++) {
        for (pass which = COPY; which < PASSES; which++) {
            const double start = gw_now();
            if (which == COPY)
                memcpy(a->out, a->in, COUNT * sizeof(float));
            else
                bytes = run_pass(isa, &options, which, round, a);
            times[which][round] = gw_now() - start;
        }
    }
    printf("| %-7s | %-34s | %6.3f | %9.1f |", isa->name, text + strlen("codec="),
           8.0 * (double)bytes / COUNT, 1e3 * median(times[COPY]));
    for (pass which = ENCODE; which < PASSES; which++)
        printf(" %5.2fx |", median(times[which]) / median(times[COPY]));
    printf("\n");
    return true;
}

/* As a plan allocates its own memory; the tensors come from malloc(), as a caller's do. */
static void *huge_pages(size_t bytes)
{
    const size_t page = 2 << 20;
    void *memory = aligned_alloc(page, gw_round_up(bytes, page));
    if (memory != NULL)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

int main(int argc, char **argv)
{
    static const char *const rows[] = {"codec=1bit",
                                       "codec=2bit",
                                       "codec=4bit",
                                       "codec=8bit",
                                       "codec=16bit",
                                       "codec=bf16",
                                       "codec=fp16",
                                       "codec=drive",
                                       "codec=drive, shape=32598x784",
                                       "codec=drive, bits=2",
                                       "codec=drive, bits=2, shape=32598x784",
                                       "codec=drive, feedback=off",
                                       "codec=topk, ratio=0.01",
                                       "codec=randk, ratio=0.01"};
    const size_t bytes = COUNT * sizeof(float);
    const arrays a = {malloc(bytes), malloc(bytes), huge_pages(bytes), huge_pages(bytes)};
    bool ok = a.in != NULL && a.out != NULL && a.state != NULL && a.code != NULL;

    if (ok) {
        unsigned short seed[3] = {1};
        for (size_t i = 0; i < COUNT; i++)
            a.in[i] = (float)(erand48(seed) - 0.5);
        printf("| Kernels | Codec | Bits | memcpy ms | Encode | Decode |\n"
               "|---|---|--:|--:|--:|--:|\n");
    }
    for (int i = 1; gw_isa_supported(i) != NULL; i++)
        for (size_t row = 0; ok && row < GW_LENGTH(rows); row++)
            if (argc < 2 || strstr(rows[row], argv[1]) != NULL)
                ok = print_row(gw_isa_supported(i), rows[row], &a);
    free(a.in);
    free(a.out);
    free(a.state);
    free(a.code);
    return ok ? 0 : 1;
}
