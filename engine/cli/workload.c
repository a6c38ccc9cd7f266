#include "cli/workload.h"

#include "base/array.h"
#include "base/dtype.h"
#include "cli/job.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    STRIDE = 25013 /* between the places of two calls */
};

static double value_at(const void *values, gw_dtype type, size_t i)
{
    return type == GW_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

void cli_draw_values(gw_dtype type, size_t count, uint32_t seed, void *values)
{
    const size_t size = gw_dtype_size(type);
    const uint32_t mixed = seed * 2654435761U;
    unsigned short state[3] = {0x330e, (unsigned short)mixed, (unsigned short)(mixed >> 16)};

    for (size_t i = 0; i < GW_MIN(count, (size_t)CLI_POOL); i++) {
        const double radius = sqrt(-2 * log(1 - erand48(state)));
        const double value = radius * cos(2 * M_PI * erand48(state));
        if (type == GW_F32)
            ((float *)values)[i] = (float)value;
        else
            ((double *)values)[i] = value;
    }
    for (size_t i = CLI_POOL; i < count; i += CLI_POOL)
        memcpy((char *)values + i * size, values, GW_MIN(count - i, (size_t)CLI_POOL) * size);
}

gw_status cli_workload_make(size_t count, gw_dtype type, gw_reduction op, cli_workload *workload)
{
    const size_t size = gw_dtype_size(type);

    *workload = (cli_workload){.type = type, .op = MPI_SUM, .count = count};
    if (op == GW_REDUCE_MAX || op == GW_REDUCE_MIN)
        workload->op = op == GW_REDUCE_MAX ? MPI_MAX : MPI_MIN;
    workload->in = calloc(count, size);
    workload->out = calloc(count, size);
    workload->pool = calloc(CLI_POOL, size);
    workload->exact = calloc(CLI_POOL, sizeof(double));
    if (!workload->in || !workload->out || !workload->pool || !workload->exact)
        return cli_agree(gw_fail_memory("the benchmark's tensors"));

    cli_draw_values(type, CLI_POOL, (uint32_t)cli_rank(), workload->pool);
    for (size_t i = 0; i < CLI_POOL; i++)
        workload->exact[i] = value_at(workload->pool, type, i);
    const gw_status status = cli_agree(GW_OK);
    if (status == GW_OK)
        MPI_Allreduce(MPI_IN_PLACE, workload->exact, CLI_POOL, MPI_DOUBLE, workload->op,
                      MPI_COMM_WORLD);
    return status;
}

void cli_workload_free(cli_workload *workload)
{
    free(workload->in);
    free(workload->out);
    free(workload->pool);
    free(workload->exact);
}

/* How many values from position `i` on are consecutive in the pool, and where they start in it. */
static size_t run_length(const cli_workload *w, size_t i, size_t *place)
{
    *place = (w->place + i) % CLI_POOL;
    return GW_MIN(w->count - i, CLI_POOL - *place);
}

void cli_workload_refill(cli_workload *workload)
{
    const size_t size = gw_dtype_size(workload->type);

    workload->place = (workload->place + STRIDE) % CLI_POOL;
    for (size_t i = 0, place, length; i < workload->count; i += length) {
        length = run_length(workload, i, &place);
        memcpy((char *)workload->in + i * size, (char *)workload->pool + place * size,
               length * size);
    }
}

bool cli_workload_is_exact(const cli_workload *workload, double divisor)
{
    /* A sum rounds once for each rank, and its partial sums stay within 8 standard deviations. */
    const double epsilon = workload->type == GW_F32 ? FLT_EPSILON : DBL_EPSILON;
    const double tolerance = epsilon * cli_ranks() * 8 * sqrt(cli_ranks());
    size_t right = 0;

    for (size_t i = 0, place, length; i < workload->count; i += length) {
        length = run_length(workload, i, &place);
        for (size_t j = 0; j < length; j++)
            right += fabs(value_at(workload->out, workload->type, i + j) * divisor -
                          workload->exact[place + j]) <= tolerance;
    }
    return right == workload->count;
}

static size_t samples(const cli_workload *w)
{
    return GW_MIN(w->count, (size_t)CLI_SAMPLES);
}

/* From the first value to the last. */
static size_t position(const cli_workload *w, size_t sample)
{
    return sample == 0 ? 0 : (size_t)((uint64_t)sample * (w->count - 1) / (samples(w) - 1));
}

void cli_errors_add(cli_errors *errors, const cli_workload *workload, double divisor)
{
    for (size_t sample = 0; sample < samples(workload); sample++) {
        const size_t i = position(workload, sample);
        const double right = workload->exact[(workload->place + i) % CLI_POOL];
        const double error = right - value_at(workload->out, workload->type, i) * divisor;
        errors->overlap += (right - error) * right;
        errors->signal += right * right;
        errors->owed[sample] += error;
        errors->squares += error * error;
    }
    errors->calls++;
}

void cli_errors_repay(cli_errors *errors, const cli_workload *workload, double divisor)
{
    for (size_t sample = 0; sample < samples(workload); sample++)
        errors->owed[sample] -=
            value_at(workload->out, workload->type, position(workload, sample)) * divisor;
}

/* Each call adds a variance of 1 for each rank, to the sum of squares and to the running sum. */
static double relative(double squares, const cli_errors *errors, const cli_workload *w)
{
    return sqrt(squares / (double)(samples(w) * errors->calls) / cli_ranks());
}

double cli_errors_call_error(const cli_errors *errors, const cli_workload *workload)
{
    return relative(errors->squares, errors, workload);
}

double cli_errors_running_error(const cli_errors *errors, const cli_workload *workload)
{
    double squares = 0;

    for (size_t sample = 0; sample < samples(workload); sample++)
        squares += errors->owed[sample] * errors->owed[sample];
    return relative(squares, errors, workload);
}

double cli_errors_gain(const cli_errors *errors)
{
    return errors->overlap / errors->signal;
}

double cli_errors_gain_error(const cli_errors *errors, const cli_workload *workload)
{
    return sqrt(errors->squares / errors->signal / (double)(samples(workload) * errors->calls));
}
