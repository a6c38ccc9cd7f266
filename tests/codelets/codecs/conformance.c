/* What every codec must do, whether built in or registered. */
#include "codelets/codecs/codec.h"
#include "codelets/reduce/values.h"
#include "tests/codelets/codecs/registered.h"

#include <float.h>

enum {
    GUARD = 64,
    GUARD_BYTE = 0xa5
};

static const size_t COUNTS[] = {1, 2, 7, 31, 32, 33, 255, 1023, 1024, 1025, 2079, 4100};

/* One tensor and its coding. Each array lies between guards, off the alignment of any vector. */
typedef struct trial {
    const char *name;
    gw_codec codec;
    bool feedback;
    size_t count, bytes, code_bytes;
    void *in, *residual, *code, *out;
    bool has_residual; /* with feedback, `residual` may hold errors instead */
} trial;

static void *guarded(size_t bytes)
{
    const size_t all = GUARD + 8 + bytes + GUARD;
    char *memory = memset(must_allocate(all, 1), GUARD_BYTE, all);
    return memset(memory + GUARD + 8, 0, bytes);
}

static void free_guarded(void *array, size_t bytes)
{
    unsigned char *at = array;

    for (size_t i = 0; i < GUARD; i++)
        assert_true(*(at - 1 - i) == GUARD_BYTE && at[bytes + i] == GUARD_BYTE);
    free(at - GUARD - 8);
}

#define require(t, condition)                                                  \
    if (!(condition))                                                          \
    fail_msg("%s, %zu of f%zu, feedback %d, on %s: %s", (t)->name, (t)->count, \
             8 * value_size((t)->codec.type), (t)->feedback, (t)->codec.isa->name, #condition)

static void encode(const trial *t, uint64_t step)
{
    const gw_key key = gw_codec_key(&t->codec, (gw_occasion){.step = step});
    require(t, gw_codec_encode(&t->codec, key, t->count, t->in, t->feedback ? t->residual : NULL,
                               t->code) == 0);
}

static void round_trip(const trial *t, uint64_t step)
{
    encode(t, step);
    memset(t->out, 0xff, t->bytes);
    require(t, gw_codec_decode(&t->codec, t->count, t->code, &(gw_sink){t->out}) == 0);
    if (t->codec.kind->is_finite != NULL)
        require(t, gw_codec_is_finite(&t->codec, t->count, t->code) ==
                       gw_values_finite(t->codec.type, t->count, t->out));
}

static double at(const trial *t, const void *array, size_t i)
{
    return value_at(t->codec.type, array, i);
}

static void run_trial(void (*check)(trial *, rng *), const char *name, gw_dtype type, size_t count,
                      bool feedback, size_t columns)
{
    const gw_options options = options_from(
        text_of("codec=%s ratio=0.1 bits=%zu", name, columns > 0 ? 1 + count % 4 : 1).chars);
    trial t = {name, gw_codec_make(&options, type), feedback, count, count * value_size(type)};
    rng r = rng_seeded((uint32_t)count);

    t.codec.rows = (gw_row_layout){columns, columns / 2};
    t.has_residual = feedback && !t.codec.kind->keeps_errors;
    t.code_bytes = gw_codec_bytes(&t.codec, count);
    t.in = guarded(t.bytes);
    t.residual = guarded(t.bytes);
    t.out = guarded(t.bytes);
    t.code = guarded(t.code_bytes);
    check(&t, &r);
    free_guarded(t.in, t.bytes);
    free_guarded(t.residual, t.bytes);
    free_guarded(t.out, t.bytes);
    free_guarded(t.code, t.code_bytes);
}

/* The state is the check. It meets every codec, type and length, with feedback, rows or neither. */
static void sweep(void **state)
{
    void (*const *check)(trial *, rng *) = *state;
    const char *name;

    for (int c = 0; (name = lossy_codec(c)) != NULL; c++)
        for (size_t i = 0; i < 8 * LENGTH(COUNTS); i++)
            run_trial(*check, name, i & 1 ? GW_F64 : GW_F32, COUNTS[i / 8], i & 2, i & 4 ? 20 : 0);
}

#define sweep_test(check) \
    ((struct CMUnitTest){#check, sweep, NULL, NULL, &(void (*)(trial *, rng *)){check}})

static void zeros_stay_zeros(trial *t, rng *r)
{
    (void)r;
    round_trip(t, 0);
    require(t, gw_values_zero(t->codec.type, t->count, t->out));
    require(t, gw_values_zero(t->codec.type, t->count, t->residual));
}

static void what_is_not_sent_is_kept(trial *t, rng *r)
{
    const double epsilon = t->codec.type == GW_F32 ? FLT_EPSILON : DBL_EPSILON;
    double *owed = must_allocate(t->count, sizeof *owed);

    for (uint64_t step = 0; t->has_residual && step < 4; step++) {
        draw_normal(t->codec.type, t->in, t->count, r);
        round_trip(t, step);
        for (size_t i = 0; i < t->count; i++) {
            owed[i] += at(t, t->in, i) - at(t, t->out, i);
            require(t, fabs(owed[i] - at(t, t->residual, i)) <= 64 * epsilon);
        }
    }
    free(owed);
}

static void extreme_values_stay_finite(trial *t, rng *r)
{
    /* A registered codec sees floats. */
    const bool wide = t->codec.type == GW_F64 && t->codec.id < GW_CODEC_REGISTERED;
    const double sizes[] = {wide ? DBL_MAX : FLT_MAX, wide ? 1e200 : 1e30, wide ? DBL_MIN : FLT_MIN,
                            wide ? DBL_TRUE_MIN : FLT_TRUE_MIN};

    for (size_t k = 0; k < 2 * LENGTH(sizes); k++) {
        memset(t->residual, 0, t->bytes);
        for (size_t i = 0; i < t->count; i++)
            value_set(t->codec.type, t->in, i, sizes[k / 2] * (k % 2 ? 2 * rng_uniform(r) - 1 : 1));
        for (uint64_t step = 0; step < 2; step++) {
            round_trip(t, step);
            require(t, gw_values_finite(t->codec.type, t->count, t->out));
            require(t, !t->has_residual || gw_values_finite(t->codec.type, t->count, t->residual));
            require(t, k > 3 || !gw_values_zero(t->codec.type, t->count, t->out));
        }
    }
}

static void nonfinite_values_show_and_do_not_stay(trial *t, rng *r)
{
    const double poisons[] = {NAN, INFINITY, -INFINITY};

    for (size_t k = 0; k < LENGTH(poisons); k++) {
        const size_t place = k == 0 ? t->count - 1 : rng_below(r, t->count);
        draw_normal(t->codec.type, t->in, t->count, r);
        value_set(t->codec.type, t->in, place, poisons[k]);
        round_trip(t, k);
        require(t, !isfinite(at(t, t->out, place)));
        require(t, !t->has_residual || gw_values_finite(t->codec.type, t->count, t->residual));
    }
}

static void a_sink_adds_and_divides(trial *t, rng *r)
{
    draw_normal(t->codec.type, t->in, t->count, r);
    round_trip(t, 0);
    memcpy(t->residual, t->in, t->bytes);
    const gw_sink in_place = {t->residual, t->residual, 4, .stream = t->feedback};
    require(t, gw_codec_decode(&t->codec, t->count, t->code, &in_place) == 0);
    for (size_t i = 0; i < t->count; i++) {
        const double sum = at(t, t->in, i) + at(t, t->out, i);
        require(t, at(t, t->residual, i) == (t->codec.type == GW_F32 ? (float)sum : sum) / 4);
    }
}

static void a_pair_decodes_as_its_codes_do_in_turn(trial *t, rng *r)
{
    void *first = must_allocate(t->code_bytes, 1);

    draw_normal(t->codec.type, t->in, t->count, r);
    round_trip(t, 0);
    memcpy(first, t->code, t->code_bytes);
    draw_normal(t->codec.type, t->in, t->count, r);
    encode(t, 1);
    require(t, gw_codec_decode(&t->codec, t->count, t->code, &(gw_sink){t->out, t->out, 3}) == 0);
    for (int set = 0; (t->codec.isa = gw_isa_supported(set)) != NULL; set++) {
        const gw_sink sink = {memset(t->in, 0xff, t->bytes), NULL, 3, .stream = t->feedback};
        require(t, gw_codec_decode_pair(&t->codec, t->count, (const void *[]){first, t->code},
                                        &sink) == 0);
        require(t, memcmp(t->in, t->out, t->bytes) == 0);
    }
    free(first);
}

static void every_instruction_set_gives_the_same_bits(trial *t, rng *r)
{
    char *first = must_allocate(2 * t->bytes + t->code_bytes, 1);

    for (size_t i = 0; i < t->count; i++)
        value_set(t->codec.type, t->in, i, ldexp(rng_normal(r), -(int)rng_below(r, 40)));
    for (int set = 0; (t->codec.isa = gw_isa_supported(set)) != NULL; set++) {
        memset(t->residual, 0, t->bytes);
        /* A byte that the encoder leaves alone would differ too. */
        memset(t->code, set, t->code_bytes);
        round_trip(t, 0);
        round_trip(t, 1);
        if (set == 0)
            memcpy(mempcpy(mempcpy(first, t->out, t->bytes), t->residual, t->bytes), t->code,
                   t->code_bytes);
        require(t, memcmp(first, t->out, t->bytes) == 0);
        require(t, memcmp(first + t->bytes, t->residual, t->bytes) == 0);
        require(t, memcmp(first + 2 * t->bytes, t->code, t->code_bytes) == 0);
    }
    free(first);
}

/* The guards tell. */
static void no_message_writes_astray(trial *t, rng *r)
{
    unsigned char *code = t->code;

    draw_normal(t->codec.type, t->in, t->count, r);
    for (int damage = 0; damage < 12; damage++) {
        encode(t, 0);
        for (size_t i = 0; i < (damage < 8 ? 2 : t->code_bytes); i++)
            code[rng_below(r, t->code_bytes)] = (unsigned char)rng_below(r, 256);
        if (damage == 11)
            memset(code, 0xff, t->code_bytes);
        const gw_sink sink = {t->out, damage % 2 ? t->out : NULL, 1};
        require(t,
                gw_codec_decode(&t->codec, t->count, code, &sink) == 0 || t->codec.kind->fallible);
    }
}

/* The mean of many codings must come as close as their number promises, or as rounding allows. */
static void check_bias(trial *t, rng *r)
{
    enum {
        CODINGS = 400
    };
    double *mean = must_allocate(t->count, sizeof *mean);
    double squares[2] = {0};

    draw_normal(t->codec.type, t->in, t->count, r);
    for (uint64_t step = 0; step < CODINGS; step++) {
        round_trip(t, step);
        for (size_t i = 0; i < t->count; i++) {
            const double error = at(t, t->out, i) - at(t, t->in, i);
            mean[i] += error / CODINGS;
            squares[0] += error * error / CODINGS;
        }
    }
    for (size_t i = 0; i < t->count; i++)
        squares[1] += mean[i] * mean[i];
    require(t, squares[1] <= 1.3 * squares[0] / CODINGS + (double)t->count * 0x1p-16);
    free(mean);
}

static void without_feedback_there_is_no_bias(void **state)
{
    const char *name;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        const gw_options options = options_from(text_of("codec=%s", name).chars);
        if (!gw_codec_keeps_residuals(&options) || gw_codec_class_of(options.codec)->unbiased)
            run_trial(check_bias, name, GW_F32, 2048, false, 0);
    }
}

static void codes_are_as_small_as_promised(void **state)
{
    static const double bits[GW_CODEC_REGISTERED] = {
        [GW_CODEC_1BIT] = 1.07,  [GW_CODEC_2BIT] = 2.07,   [GW_CODEC_4BIT] = 4.07,
        [GW_CODEC_8BIT] = 8.07,  [GW_CODEC_16BIT] = 16.07, [GW_CODEC_32BIT] = 32.07,
        [GW_CODEC_DRIVE] = 1.04, [GW_CODEC_TOPK] = 0.42,   [GW_CODEC_RANDK] = 3.21,
        [GW_CODEC_FP16] = 16.02, [GW_CODEC_BF16] = 16};
    const char *name;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        const gw_options options = options_from(text_of("codec=%s", name).chars);
        const gw_codec codec = gw_codec_make(&options, GW_F32);
        const double most = options.codec < GW_CODEC_REGISTERED ? bits[options.codec] : 32;

        /* A short last block may cost up to 31 raw values, or padding to a whole block. */
        for (size_t count = options.codec == GW_CODEC_RANDK ? 81920 : 0; count < 300000;
             count += count / 3 + 1)
            if ((double)gw_codec_bytes(&codec, count) > most * (double)count / 8 + 16 + 128)
                fail_msg("%s takes %zu bytes for %zu values", name, gw_codec_bytes(&codec, count),
                         count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_are_as_small_as_promised),
        sweep_test(zeros_stay_zeros),
        sweep_test(what_is_not_sent_is_kept),
        cmocka_unit_test(without_feedback_there_is_no_bias),
        sweep_test(extreme_values_stay_finite),
        sweep_test(nonfinite_values_show_and_do_not_stay),
        sweep_test(a_sink_adds_and_divides),
        sweep_test(a_pair_decodes_as_its_codes_do_in_turn),
        sweep_test(every_instruction_set_gives_the_same_bits),
        sweep_test(no_message_writes_astray),
    };
    return cmocka_run_group_tests(tests, register_codecs, NULL);
}
