/* DRIVE's bias and error over many keys. It prints and checks the tables of doc/performance.md. */
#include "codelets/simd/isa.h"
#include "tests/support/testing.h"

enum {
    BLOCK = 1024,
    KEYS = 20000
};

/* Of the decodings, as shares of the true values' norm. */
typedef struct accuracy {
    double gain;  /* their mean's component along the truth */
    double bias;  /* their mean's distance from the truth, less what sampling accounts for */
    double error; /* their RMS distance from it */
} accuracy;

typedef struct job {
    size_t n;
    int ranks;
    bool shared_signs;
    float in[4][BLOCK];
} job;

/* out = base + a coding of `in`. */
static void add_coding(size_t n, uint64_t key, const float *in, const float *base, float *out)
{
    const gw_kernels *kernels = gw_isa_fastest()->f32;
    const gw_drive d = {GW_F32, BLOCK, 1, key};
    uint8_t code[4 + BLOCK / 8];

    kernels->drive_encode(&d, n, in, NULL, code);
    kernels->drive_decode(&d, n, code, &(gw_sink){out, base, 1});
}

/* The owner adds the others' codings to its own values, and codes the sum. */
static void exchange(const job *j, uint64_t step, float *out)
{
    memcpy(out, j->in[0], j->n * sizeof *out);
    for (int rank = 1; rank < j->ranks; rank++)
        add_coding(j->n, 4 * step + (j->shared_signs ? 0 : rank), j->in[rank], out, out);
    add_coding(j->n, 4 * step, out, NULL, out);
}

static accuracy measure(const job *j)
{
    double truth[BLOCK] = {0};
    double mean[BLOCK] = {0};
    double norm = 0;
    double errors = 0;
    double along = 0;
    double off = 0;

    for (size_t i = 0; i < j->n; i++)
        for (int rank = 0; rank < j->ranks; rank++)
            truth[i] += j->in[rank][i];
    for (uint64_t step = 0; step < KEYS; step++) {
        float out[BLOCK];
        exchange(j, step, out);
        for (size_t i = 0; i < j->n; i++) {
            mean[i] += out[i] * (1.0 / KEYS);
            errors += (out[i] - truth[i]) * (out[i] - truth[i]) * (1.0 / KEYS);
        }
    }
    for (size_t i = 0; i < j->n; i++) {
        norm += truth[i] * truth[i];
        along += truth[i] * mean[i];
        off += (mean[i] - truth[i]) * (mean[i] - truth[i]);
    }
    const double bias = fmax(off - (errors - off) / (KEYS - 1), 0);
    return (accuracy){along / norm, sqrt(bias / norm), sqrt(errors / norm)};
}

static double normal(rng *r, size_t i)
{
    (void)i;
    return rng_normal(r);
}

static double constant(rng *r, size_t i)
{
    (void)r;
    (void)i;
    return 1;
}

static double student(rng *r, size_t i)
{
    double squares = 0;
    for (int k = 0; k < 3; k++)
        squares += pow(rng_normal(r), 2);
    return normal(r, i) / sqrt(squares / 3);
}

static double outlier(rng *r, size_t i)
{
    return i == 0 ? 64 : rng_normal(r);
}

static double two_values(rng *r, size_t i)
{
    (void)r;
    return i == 0 ? 2 : 1;
}

static void one_coding_is_unbiased_unless_few_values_rule_the_block(void **state)
{
    static const struct {
        const char *name;
        double (*draw)(rng *r, size_t i);
        size_t n, nonzero;
        double least_bias, most_bias;
    } rows[] = {
        {"Normal", normal, 1024, 1024, 0, 0.005},
        {"Constant", constant, 1024, 1024, 0, 0.005},
        {"Student-t(3)", student, 1024, 1024, 0, 0.03},
        {"Normal, 600 values", normal, 600, 600, 0, 0.005},
        {"Normal, 32 values", normal, 32, 32, 0, 0.05},
        {"100 normal values among zeros", normal, 1024, 100, 0, 0.02},
        {"10 normal values among zeros", normal, 1024, 10, 0.1, 0.3},
        {"Normal, and one value of 64", outlier, 1024, 1024, 0.3, 0.5},
        {"2 and 1 among zeros", two_values, 1024, 2, 0.49, 0.51},
    };
    (void)state;
    print_message("| Block | Bias | Error |\n|---|--:|--:|\n");
    for (size_t row = 0; row < LENGTH(rows); row++) {
        job j = {.n = rows[row].n, .ranks = 1};
        rng r = rng_seeded(1);

        for (size_t i = 0; i < rows[row].nonzero; i++)
            j.in[0][i * (j.n / rows[row].nonzero)] = (float)rows[row].draw(&r, i);
        const accuracy a = measure(&j);
        print_message("| %s | %.3f | %.2f |\n", rows[row].name, a.bias, a.error);
        assert_true(fabs(a.gain - 1) < 1e-4);
        assert_true(a.bias >= rows[row].least_bias && a.bias <= rows[row].most_bias);
        assert_true(a.error < 1.02 * sqrt(M_PI / 2 - 1));
    }
}

static void an_exchange_is_unbiased_only_with_separate_signs(void **state)
{
    (void)state;
    print_message("| Ranks | Inputs | Separate: gain | error | Shared: gain | error |\n"
                  "|--:|---|--:|--:|--:|--:|\n");
    for (int row = 0; row < 4; row++) {
        const bool equal = row % 2 == 1;
        job j = {.n = BLOCK, .ranks = row < 2 ? 2 : 4};

        for (int rank = 0; rank < j.ranks; rank++) {
            rng r = rng_seeded(equal ? 1 : 1 + rank);
            for (size_t i = 0; i < BLOCK; i++)
                j.in[rank][i] = (float)rng_normal(&r);
        }
        const accuracy separate = measure(&j);
        j.shared_signs = true;
        const accuracy shared = measure(&j);
        print_message("| %d | %s | %.3f | %.2f | %.3f | %.2f |\n", j.ranks,
                      equal ? "Equal" : "Independent", separate.gain, separate.error, shared.gain,
                      shared.error);
        assert_true(fabs(separate.gain - 1) < 0.002 && separate.bias < 0.01);
        assert_true(!equal || shared.gain < 0.94);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_coding_is_unbiased_unless_few_values_rule_the_block),
        cmocka_unit_test(an_exchange_is_unbiased_only_with_separate_signs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
