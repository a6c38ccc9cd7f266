/* gradweave plan allreduce. */
#include "tests/cli/shell.h"

#include <math.h>
#include <sys/resource.h>

#define PLAN GRADWEAVE "plan allreduce "

static json_t *plan(const char *flags)
{
    return parsed(shell(0, PLAN "--json %s", flags));
}

/* Each of 4 ranks sends 3 stripes to their owners, and its own total to 3 peers. */
static void traffic_is_that_of_the_striped_exchange(void **state)
{
    (void)state;
    json_t *p =
        plan("--ranks 4 --hosts 2 --count 524288 --type f64 --options algo=striped,chunk=1MiB");

    assert_string_equal(text_at(p, "algo"), "striped");
    assert_string_equal(text_at(p, "type"), "f64");
    assert_int_equal(number_at(p, "hosts"), 2);
    assert_int_equal(number_at(p, "chunk_bytes"), 1 << 20);
    assert_int_equal(number_at(p, "total.messages"), 24);
    assert_int_equal(number_at(p, "total.bytes"), 24 << 20);
    assert_int_equal(number_at(p, "per_rank.messages"), 6);
    assert_int_equal(number_at(p, "per_rank.bytes"), 6 << 20);
    assert_int_equal(number_at(p, "between_hosts.messages"), 16);
    assert_int_equal(number_at(p, "between_hosts.bytes"), 16 << 20);
    assert_int_equal(number_at(p, "nodes"), 24 + 12);
    assert_true(json_is_true(json_object_get(p, "checked")));
    assert_int_equal(number_at(p, "sampled_ranks"), 0);
}

/* A block of 1024 values travels as 128 bytes and two bounds; every value has one residual. */
static void one_bit_has_its_bytes_and_its_residuals(void **state)
{
    (void)state;
    const double tensor = 4 << 24;
    json_t *p = plan("--ranks 2 --count 16777216 --options 'codec=1bit, algo=striped'");

    assert_int_equal(number_at(p, "per_rank.bytes"), 16384 * (128 + 8));
    assert_int_equal(number_at(p, "between_hosts.bytes"), 0);
    assert_true(number_at(p, "memory_bytes") >= tensor);
    assert_true(number_at(p, "memory_bytes") <= 1.25 * tensor);
}

static void a_slow_link_bounds_the_prediction(void **state)
{
    (void)state;
    json_t *p = plan("--ranks 2 --hosts 2 --link 1Gbit --count 25e6");

    /* 100 MB each way at 125 MB/s. */
    assert_true(number_at(p, "predicted_seconds") >= 0.8);
    assert_true(number_at(p, "predicted_seconds") <= 1.0);
    assert_contains(shell(0, PLAN "--ranks 2 --count 5")->out, "predicted time");
}

static void nothing_to_exchange_is_a_plan_too(void **state)
{
    (void)state;
    assert_int_equal(number_at(plan("--ranks 1 --count 1000"), "total.messages"), 0);
    assert_int_equal(number_at(plan("--ranks 3 --count 0"), "total.bytes"), 0);
}

static void graphviz_accepts_the_drawing(void **state)
{
    (void)state;
    require_program("dot");
    const outcome *o =
        shell(0, PLAN "--ranks 2 --count 2048 --options codec=1bit --dot | dot -Tplain");

    assert_string_equal(o->err, "");
    assert_contains(o->out, "encode");
    assert_contains(o->out, "\nedge ");
}

static void counts_pass_two_to_the_31(void **state)
{
    (void)state;
    json_t *p = plan("--ranks 2 --count 3e9 --options algo=striped");

    assert_true(number_at(p, "count") == 3e9);
    assert_true(number_at(p, "total.bytes") == 2 * 4 * 3e9);
}

static void a_plan_for_512_ranks_fits_in_2_gb(void **state)
{
    (void)state;
    struct rusage usage;

    if (SANITIZED)
        skip();
    json_t *p = plan("--ranks 512 --count 25557032 --options codec=1bit");

    /* Every value reaches its sum from 511 ranks and goes back to them, as a bit at least. */
    assert_true(number_at(p, "total.bytes") >= 2 * 511 * 25557032.0 / 8);
    assert_true(number_at(p, "memory_bytes") > 0);
    assert_int_equal(getrusage(RUSAGE_CHILDREN, &usage), 0);
    assert_true(usage.ru_maxrss < 2000000000 / 1024);
}

/* Each rank owns a stripe of one chunk, which the 4095 others send up and get back. */
static void a_large_job_is_estimated_from_a_sample(void **state)
{
    (void)state;
    const char *job = "--ranks 4096 --count 25557032 --options codec=drive,algo=striped";
    struct rusage usage;
    json_t *p = plan(job);

    assert_true(json_is_false(json_object_get(p, "checked")));
    assert_int_equal(number_at(p, "sampled_ranks"), 32);
    assert_int_equal(number_at(p, "total.messages"), 2 * 4096 * 4095);
    assert_int_equal(number_at(p, "per_rank.messages"), 2 * 4095);
    assert_contains(shell(0, PLAN "%s", job)->out, "a sample of 32 ranks");
    assert_int_equal(getrusage(RUSAGE_CHILDREN, &usage), 0);
    assert_true(SANITIZED || usage.ru_maxrss < 500000000 / 1024);
}

/* The few roots send nearly half of it all, and a sample may meet all of them or none. */
static void a_sample_is_not_misled_by_the_roots(void **state)
{
    (void)state;
    json_t *p =
        plan("--ranks 16384 --hosts 2048 --count 16777216 --options algo=striped,chunk=1MiB");
    const double messages = 2 * 64 * 16383.0;

    assert_true(number_at(p, "sampled_ranks") > 0);
    assert_true(fabs(number_at(p, "total.messages") / messages - 1) < 0.01);
    assert_true(fabs(number_at(p, "between_hosts.bytes") / (messages * (1 << 20)) - 1) < 0.01);
    assert_true(fabs(number_at(p, "nodes") / (1.5 * messages) - 1) < 0.01);
}

static void a_graph_past_the_limit_is_refused(void **state)
{
    (void)state;
    assert_contains(shell(1, PLAN "--ranks 2 --count 1e15 --options chunk=4KiB")->err, "tiles");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(traffic_is_that_of_the_striped_exchange),
        cmocka_unit_test(one_bit_has_its_bytes_and_its_residuals),
        cmocka_unit_test(a_slow_link_bounds_the_prediction),
        cmocka_unit_test(nothing_to_exchange_is_a_plan_too),
        cmocka_unit_test(graphviz_accepts_the_drawing),
        cmocka_unit_test(counts_pass_two_to_the_31),
        cmocka_unit_test(a_large_job_is_estimated_from_a_sample),
        cmocka_unit_test(a_sample_is_not_misled_by_the_roots),
        cmocka_unit_test(a_plan_for_512_ranks_fits_in_2_gb),
        cmocka_unit_test(a_graph_past_the_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
