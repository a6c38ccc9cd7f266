/*
 * What a steady step asks of the GPU when its messages are staged in pinned memory. Each of these
 * operations costs microseconds, which is more than most of the kernels take.
 */
#include "base/text.h"
#include "sync/sync.h"
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

enum {
    RANKS = 8,
    MOST_TENSORS = 600
};

typedef struct model {
    int tensors;
    size_t rows[MOST_TENSORS], columns[MOST_TENSORS];
} model;

/* The most on any rank. */
typedef struct operations {
    uint64_t launches, copies, host_waits, buckets;
} operations;

static void add(model *m, size_t rows, size_t columns)
{
    m->rows[m->tensors] = rows;
    m->columns[m->tensors++] = columns;
}

/* With its batch norm's weight and bias. */
static void add_convolution(model *m, size_t inputs, size_t outputs, size_t side)
{
    add(m, outputs, inputs * side * side);
    add(m, 1, outputs);
    add(m, 1, outputs);
}

static model resnet_50(void)
{
    static const int blocks[] = {3, 4, 6, 3};
    model m = {0};
    size_t inputs = 64;

    add_convolution(&m, 3, inputs, 7);
    for (size_t stage = 0, width = 64; stage < LENGTH(blocks); stage++, width *= 2) {
        add_convolution(&m, inputs, 4 * width, 1);
        for (int block = 0; block < blocks[stage]; block++, inputs = 4 * width) {
            add_convolution(&m, inputs, width, 1);
            add_convolution(&m, width, width, 3);
            add_convolution(&m, width, 4 * width, 1);
        }
    }
    add(&m, 1000, inputs);
    add(&m, 1, 1000);
    return m;
}

static size_t values_of(const model *m)
{
    size_t values = 0;

    for (int i = 0; i < m->tensors; i++)
        values += m->rows[i] * m->columns[i];
    return values;
}

/* As a backward pass gives them: the last layer first, and each by itself. */
static void step(gw_sync *sync, const model *m)
{
    for (int i = 0; i < m->tensors; i++)
        assert_ok(gw_sync_ready(sync, i));
    assert_ok(gw_sync_wait(sync));
    if (sync->options.staleness > 0)
        assert_ok(gw_sync_drain(sync));
}

static gw_sync *sync_of(gw_engine *engine, const model *m, float *values, const char *options)
{
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, options, &sync));
    values += values_of(m);
    for (int i = m->tensors; i-- > 0;) {
        gw_text name = {0};
        gw_text shape = {0};
        gw_text_add(&name, "%d", i);
        gw_text_add(&shape, "shape=%zux%zu", m->rows[i], m->columns[i]);
        values -= m->rows[i] * m->columns[i];
        assert_ok(gw_sync_add(sync, name.chars, values, m->rows[i] * m->columns[i], GW_F32,
                              shape.chars, NULL));
    }
    assert_ok(gw_sync_commit(sync));
    return sync;
}

/* Of the second step on the first `ranks` ranks. The kernels would take minutes, and do not run. */
static operations count(int ranks, const model *m, const char *options)
{
    standin_settings settings = standin_defaults();
    operations found = {0};
    MPI_Comm comm;

    settings.skips_kernels = true;
    standin_set(settings);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < ranks ? 0 : MPI_UNDEFINED, 0, &comm);
    if (comm != MPI_COMM_NULL) {
        gw_engine *engine = NULL;
        void *values = NULL;
        assert_cuda(cudaMalloc(&values, values_of(m) * sizeof(float)));
        assert_ok(gw_engine_create(comm, "gpu_transport=staging", &engine));
        gw_sync *sync = sync_of(engine, m, values, options);

        step(sync, m);
        const standin_counts before = standin_count();
        step(sync, m);
        const standin_counts after = standin_count();
        found = (operations){after.launches - before.launches, after.copies - before.copies,
                             after.host_waits - before.host_waits, sync->buckets.count};
        assert_ok(gw_sync_destroy(sync));
        assert_ok(gw_engine_destroy(engine));
        assert_cuda(cudaFree(values));
        MPI_Comm_free(&comm);
    }
    standin_mend();
    meet(MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &found, 4, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    return found;
}

static void expect(operations found, operations expected)
{
    assert_int_equal(found.launches, expected.launches);
    assert_int_equal(found.copies, expected.copies);
    assert_int_equal(found.host_waits, expected.host_waits);
    assert_int_equal(found.buckets, expected.buckets);
}

static void a_buckets_operations_grow_with_neither_ranks_nor_tensors(void **state)
{
    static const struct {
        const char *options;
        operations expected;
    } methods[] = {
        {"op=mean", {3, 4, 3, 1}},
        {"op=mean, codec=1bit", {3, 4, 3, 1}},
        {"op=mean, codec=drive", {3, 4, 3, 1}},
        /* Both the wait and the drain deliver. */
        {"op=mean, codec=drive, staleness=1", {4 + 2, 4, 4, 1}},
    };
    static const struct {
        int ranks, tensors;
    } jobs[] = {{3, 2}, {RANKS, 2}, {RANKS, 512}};

    (void)state;
    for (size_t j = 0; j < LENGTH(jobs); j++) {
        model m = {0};
        while (m.tensors < jobs[j].tensors)
            add(&m, 4096 / (size_t)jobs[j].tensors, 256);
        for (size_t i = 0; i < LENGTH(methods); i++)
            expect(count(jobs[j].ranks, &m, methods[i].options), methods[i].expected);
    }
}

static void nor_do_those_of_local_steps_and_look_ahead(void **state)
{
    static const char *const methods[] = {"exchange=weights, period=1, outer_momentum=0.5",
                                          "staleness=1, lookahead=on, momentum=0.5"};
    model m = {0};

    (void)state;
    while (m.tensors < 40)
        add(&m, 8, 256);
    for (size_t i = 0; i < LENGTH(methods); i++)
        assert_in_range(count(3, &m, methods[i]).launches, 2, 8);
}

static void resnet_50_takes_few_operations(void **state)
{
    const model m = resnet_50();

    (void)state;
    assert_int_equal(m.tensors, 161);
    assert_int_equal(values_of(&m), 25557032);
    expect(count(RANKS, &m, "op=mean, codec=drive"), (operations){15, 20, 15, 5});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest counts[] = {
        cmocka_unit_test(a_buckets_operations_grow_with_neither_ranks_nor_tensors),
        cmocka_unit_test(nor_do_those_of_local_steps_and_look_ahead),
        cmocka_unit_test(resnet_50_takes_few_operations),
    };

    harness_start(argc, argv);
    gpu_start();
    return harness_finish(cmocka_run_group_tests(counts, NULL, NULL));
}
