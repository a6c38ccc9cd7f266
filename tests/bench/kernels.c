/* Times each instruction set's codec kernels as a ratio to memcpy() of the same tensor. */
#include "base/clock.h"
#include "codelets/simd/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    COUNT = 25557032,
    CHUNK = 1 << 18,
    ROUNDS = 15
};

typedef struct arrays {
    float *in, *out, *residual;
    char *code;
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

/* A table row: one codec's encoder and decoder, called on the tensor's chunks in turn. */
typedef struct subject {
    const char *name;
    enum {
        QUANTIZER,
        DRIVE,
        TOPK,
        RANDK
    } kind;
    int bits;
} subject;

/* Codes the chunk that starts at `first`, or decodes it. Returns the size of its code. */
static size_t run_chunk(const gw_kernels *kernels, const subject *row, bool encode, int step,
                        const arrays *a, size_t first, char *code)
{
    const size_t n = GW_MIN(CHUNK, COUNT - first);
    const gw_quantizer q = {
        .type = GW_F32, .bits = row->bits, .block = 1024, .range = row->bits == 2 ? 2 : 0};
    const gw_drive d = {GW_F32, 1024, 1, .key = (uint64_t)step, .first_block = first / 1024};
    const gw_sparsifier s = {GW_F32, 0.01, .step = (uint64_t)step, .stream = first};
    const gw_sink sink = {.out = a->out + first, .stream = true};

    switch (row->kind) {
    case QUANTIZER:
        encode ? kernels->quantize(&q, n, a->in + first, a->residual + first, code)
               : kernels->unquantize(&q, n, code, &sink);
        return gw_quantized_bytes(&q, n);
    case DRIVE:
        encode ? kernels->drive_encode(&d, n, a->in + first, NULL, code)
               : kernels->drive_decode(&d, n, code, &sink);
        return gw_drive_bytes(&d, n);
    case TOPK:
        encode ? kernels->topk_encode(&s, n, a->in + first, a->residual + first, code)
               : (void)kernels->topk_decode(&s, n, code, &sink);
        return gw_topk_bytes(&s, n);
    default:
        encode ? kernels->randk_encode(&s, n, a->in + first, a->residual + first, code)
               : kernels->randk_decode(&s, n, code, &sink);
        return gw_randk_bytes(&s, n);
    }
}

/* The copy, the encoder and the decoder take turns, so that a noisy moment hits them alike. */
static void time_kernels(const gw_isa *isa, const subject *row, const arrays *a)
{
    double copy[ROUNDS];
    double coding[2][ROUNDS];
    size_t bytes = 0;

    memset(a->residual, 0, COUNT * sizeof(float));
    for (int round = 0; round < ROUNDS; round++) {
        double start = gw_now();
        memcpy(a->out, a->in, COUNT * sizeof(float));
        copy[round] = gw_now() - start;
        for (int pass = 0; pass < 2; pass++) {
            start = gw_now();
            bytes = 0;
            for (size_t first = 0; first < COUNT; first += CHUNK)
                bytes += run_chunk(isa->f32, row, pass == 0, round, a, first, a->code + bytes);
            coding[pass][round] = gw_now() - start;
        }
    }
    printf("| %-7s | %-8s | %6.3f | %9.1f | %5.2fx | %5.2fx |\n", isa->name, row->name,
           8.0 * (double)bytes / COUNT, 1e3 * median(copy), median(coding[0]) / median(copy),
           median(coding[1]) / median(copy));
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

int main(void)
{
    static const subject rows[] = {{"1bit", QUANTIZER, 1},   {"2bit", QUANTIZER, 2},
                                   {"4bit", QUANTIZER, 4},   {"8bit", QUANTIZER, 8},
                                   {"16bit", QUANTIZER, 16}, {"drive", DRIVE},
                                   {"topk 1%", TOPK},        {"randk 1%", RANDK}};
    const size_t bytes = COUNT * sizeof(float);
    const arrays a = {malloc(bytes), malloc(bytes), huge_pages(bytes), huge_pages(bytes)};
    const bool allocated = a.in != NULL && a.out != NULL && a.residual != NULL && a.code != NULL;

    if (allocated) {
        unsigned short seed[3] = {1};
        for (size_t i = 0; i < COUNT; i++)
            a.in[i] = (float)(erand48(seed) - 0.5);
        printf("| Kernels | Codec | Bits | memcpy ms | Encode | Decode |\n"
               "|---|---|--:|--:|--:|--:|\n");
        for (int i = 1; gw_isa_supported(i) != NULL; i++)
            for (size_t row = 0; row < GW_LENGTH(rows); row++)
                time_kernels(gw_isa_supported(i), &rows[row], &a);
    }
    free(a.in);
    free(a.out);
    free(a.residual);
    free(a.code);
    return allocated ? 0 : 1;
}
