/* Times each instruction set's codec kernels as a ratio to memcpy() of the same tensor. */
#include "base/clock.h"
#include "codelets/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    COUNT = 25557032,
    ROUNDS = 15
};

typedef struct arrays {
    float *in, *out, *residual;
    void *code;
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

/* The three take turns, so that a noisy moment hits them alike. */
static void time_kernels(const gw_isa *isa, int bits, const arrays *a)
{
    const gw_quantizer q = {.type = GW_F32, .bits = bits, .block = 1024, .range = 4};
    const gw_sink sink = {.out = a->out, .stream = true};
    double copy[ROUNDS];
    double encode[ROUNDS];
    double decode[ROUNDS];

    memset(a->residual, 0, COUNT * sizeof(float));
    for (int round = 0; round < ROUNDS; round++) {
        const double start = gw_now();
        memcpy(a->out, a->in, COUNT * sizeof(float));
        const double copied = gw_now();
        isa->f32->quantize(&q, COUNT, a->in, a->residual, a->code);
        const double encoded = gw_now();
        isa->f32->unquantize(&q, COUNT, a->code, &sink);
        decode[round] = gw_now() - encoded;
        encode[round] = encoded - copied;
        copy[round] = copied - start;
    }
    printf("| %-7s | %4d | %9.1f | %5.2fx | %5.2fx |\n", isa->name, bits, 1e3 * median(copy),
           median(encode) / median(copy), median(decode) / median(copy));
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
    const size_t bytes = COUNT * sizeof(float);
    const arrays a = {malloc(bytes), malloc(bytes), huge_pages(bytes), huge_pages(bytes)};
    const bool allocated = a.in != NULL && a.out != NULL && a.residual != NULL && a.code != NULL;

    if (allocated) {
        unsigned short seed[3] = {1};
        for (size_t i = 0; i < COUNT; i++)
            a.in[i] = (float)(erand48(seed) - 0.5);
        printf("| Kernels | Bits | memcpy ms | Encode | Decode |\n|---|--:|--:|--:|--:|\n");
        for (int i = 1; gw_isa_supported(i) != NULL; i++)
            for (int bits = 1; bits <= 16; bits *= 2)
                time_kernels(gw_isa_supported(i), bits, &a);
    }
    free(a.in);
    free(a.out);
    free(a.residual);
    free(a.code);
    return allocated ? 0 : 1;
}
