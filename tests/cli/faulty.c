/* Stands between the command and gw_allreduce(), and spoils f32 results as $FAULT says. */
#include <gradweave.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef gw_status allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                            size_t count, gw_dtype type, const char *options);

allreduce real_allreduce __asm__("__real_gw_allreduce");
allreduce faulty_allreduce __asm__("__wrap_gw_allreduce");

static int is_fault(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

gw_status faulty_allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                           size_t count, gw_dtype type, const char *options)
{
    static int calls;
    float *values = out;
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (is_fault("stale") && ++calls > 1)
        return GW_OK;
    if (is_fault("lost-rank") && rank == 1)
        in = memset(out, 0, count * sizeof *values);

    const gw_status status = real_allreduce(engine, name, in, out, count, type, options);
    if (is_fault("one-value"))
        values[count - 2] += 1e-3F;
    if (is_fault("one-bit") && rank == 1)
        values[count / 2] = nextafterf(values[count / 2], INFINITY);
    if (is_fault("nan"))
        values[0] = NAN;
    return status;
}
