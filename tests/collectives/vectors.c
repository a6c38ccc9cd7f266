/* CNTK's reference exchanges. Each file runs on as many of the job's ranks as it has. */
#include "tests/support/vectors.h"
#include "tests/support/tensors.h"

#include <stdio.h>

typedef struct run {
    gw_engine *engines[6]; /* by number of ranks; NULL where this rank is not among them */
    const char *algorithm;
} run;

static void exchange(const vector_file *file, void *context)
{
    const run *r = context;
    char options[256];

    assert_in_range(file->ranks, 2, world_size);
    if (world_rank >= file->ranks)
        return;
    gw_engine *engine = r->engines[file->ranks];
    const tensor out = tensor_make(file->type, file->count);

    snprintf(options, sizeof options, "%s %s", file->options, r->algorithm);
    for (int step = 0; step < file->steps; step++) {
        assert_ok(gw_allreduce(engine, file->path, proto_input(file, step, world_rank), out.data,
                               file->count, file->type, options));
        assert_proto_sum(file, step, out.data);
    }
    assert_ok(gw_forget(engine, file->path));
    free(out.data);
}

static void every_file_matches(void **state)
{
    (void)state;
    static const char *const algorithms[] = {"algo=striped", "algo=striped chunk=1B", ""};
    run r = {0};

    assert_int_equal(world_size, LENGTH(r.engines) - 1);
    for (int ranks = 2; ranks <= world_size; ranks++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, world_rank < ranks, 0, &comm);
        if (world_rank < ranks)
            assert_ok(gw_engine_create(comm, NULL, &r.engines[ranks]));
        MPI_Comm_free(&comm);
    }
    for (size_t i = 0; i < LENGTH(algorithms); i++) {
        r.algorithm = algorithms[i];
        assert_int_equal(vectors_visit("proto", exchange, &r), PROTO_FILES);
    }
    for (int ranks = 2; ranks <= world_size; ranks++)
        assert_ok(gw_engine_destroy(r.engines[ranks]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_file_matches)};
    return harness_main(argc, argv, tests);
}
