/*
 * MPI_Allreduce() by the library. All ranks must make the same choice between it and MPI. So the
 * choice rests on the arguments that MPI requires to be equal, or else on a negotiation.
 */
#include "base/clock.h"
#include "base/dtype.h"
#include "collectives/invocation.h"
#include "cuda/gpu.h"
#include "preload/datatypes.h"
#include "preload/engines.h"
#include "preload/interface.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static gw_run_settings settings;
static gw_text maximum, minimum; /* the options of those calls */
static bool has_codec, reports, reports_json;
static atomic_bool finished;

static bool start(bool program_has_starpu)
{
    const char *report = getenv(GW_RUN_REPORT);
    char codec[64] = "";

    if (gw_run_settings_read(&settings) != GW_OK) {
        fprintf(stderr, "gradweave: %s\n", gw_last_error());
        return false;
    }
    gw_text_add(&maximum, "%sop=max", settings.exact.chars);
    gw_text_add(&minimum, "%sop=min", settings.exact.chars);
    gw_option_get(settings.coded.chars, "codec", codec, sizeof codec);
    has_codec = codec[0] != '\0' && strcmp(codec, "none") != 0;
    reports = report != NULL && report[0] != '\0';
    reports_json = reports && strcmp(report, "json") == 0;
    gw_engines_start(&settings, program_has_starpu);
    return true;
}

static bool mpi_is_running(void)
{
    int initialized = 0;

    return !finished && PMPI_Initialized(&initialized) == MPI_SUCCESS && initialized;
}

static bool is_live(MPI_Comm comm)
{
    return mpi_is_running() && comm != MPI_COMM_NULL && comm != (MPI_Comm)0;
}

static int world_rank(void)
{
    int rank = 0;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static bool pass_on(gw_reason reason)
{
    if (reports)
        gw_report_passed(reason);
    return false;
}

/* Says, once, why calls that the user expects to be served are not. */
static void explain(MPI_Comm comm, gw_reason reason, const char *error)
{
    static atomic_bool said[GW_REASONS];
    int rank = 0;

    PMPI_Comm_rank(comm, &rank);
    if (rank == 0 && !atomic_exchange(&said[reason], true))
        fprintf(stderr, "gradweave: MPI_Allreduce is left to MPI%s%s\n", error != NULL ? ": " : " ",
                error != NULL ? error : gw_reason_words(reason));
}

/* NULL for an operation that only MPI has. */
static const char *options_for(MPI_Op op, gw_element element)
{
    if (op == MPI_SUM)
        return gw_dtype_is_float(element.type) ? settings.coded.chars : settings.exact.chars;
    if (element.values > 1)
        return NULL;
    return op == MPI_MAX ? maximum.chars : op == MPI_MIN ? minimum.chars : NULL;
}

/* MPI may take the memory of a GPU that this build cannot use. */
static bool is_usable(const void *buffer)
{
    char byte;
    const struct iovec to = {&byte, 1}, from = {(void *)buffer, 1};

    return gw_cuda.count != NULL || process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 ||
           errno != EFAULT;
}

static gw_status check_buffers(const gw_mpi_allreduce *call)
{
    if (call->count > 0 && call->in == call->out)
        return gw_fail(GW_ERR_ARGUMENT, "the two buffers are one, without MPI_IN_PLACE");
    if (call->count > 0 && !is_usable(call->out))
        return gw_fail(GW_ERR_ARGUMENT, "the receive buffer is not in the host's memory");
    if (call->count > 0 && call->in != MPI_IN_PLACE && !is_usable(call->in))
        return gw_fail(GW_ERR_ARGUMENT, "the send buffer is not in the host's memory");
    return GW_OK;
}

static gw_status reduce(gw_engine *engine, const gw_mpi_allreduce *call, gw_element element,
                        const char *options)
{
    const size_t count = (size_t)call->count * element.values;
    const uint64_t sent = engine->comm->counters[GW_ENGINE_BYTES_SENT];
    const double began = gw_now();
    gw_served served = {1, has_codec && options == settings.coded.chars,
                        count * gw_dtype_size(element.type)};

    GW_TRY(gw_invocation_run((gw_invocation){engine,
                                             {GW_ALLREDUCE, element.type, count},
                                             .in = call->in == MPI_IN_PLACE ? call->out : call->in,
                                             .out = call->out,
                                             .text = options,
                                             .internal = true,
                                             .raw_bytes = &served.raw,
                                             .status = check_buffers(call)}));
    served.seconds = gw_now() - began;
    served.sent = engine->comm->counters[GW_ENGINE_BYTES_SENT] - sent;
    if (reports)
        gw_report_served(served, engine->comm->rank == 0);
    return GW_OK;
}

/* Whether all ranks have this failure, with their buffers untouched, and MPI may do better. */
static bool is_refusal(const gw_engine *engine, gw_status status)
{
    return status != GW_ERR_MISMATCH && status != GW_ERR_KERNEL && status != GW_ERR_MPI &&
           status != GW_ERR_TIMEOUT && (engine == NULL || !engine->comm->failed);
}

static int raise_error(MPI_Comm comm, gw_status status)
{
    const int class = status == GW_ERR_MISMATCH ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;

    /* The handler gets only the class. */
    fprintf(stderr, "gradweave: rank %d: MPI_Allreduce failed: %s\n", world_rank(),
            gw_last_error());
    PMPI_Comm_call_errhandler(comm, class);
    return class;
}

static bool allreduce(const gw_mpi_allreduce *call, int *result)
{
    MPI_Comm comm = (MPI_Comm)call->comm;
    gw_engine *engine = NULL;
    gw_reason reason = GW_PASSED_REFUSED;

    /* Most calls end here, whatever their type. */
    if (call->count < (int64_t)(settings.min_size / GW_LARGEST_DATATYPE))
        return pass_on(GW_PASSED_SMALL);
    if (!is_live(comm))
        return pass_on(GW_PASSED_COMMUNICATOR);

    const gw_element element = gw_element_of((MPI_Datatype)call->type);
    if (element.values == 0)
        return pass_on(GW_PASSED_TYPE);
    if ((size_t)call->count * element.values * gw_dtype_size(element.type) < settings.min_size)
        return pass_on(GW_PASSED_SMALL);
    const char *options = options_for((MPI_Op)call->op, element);
    if (options == NULL)
        return pass_on(GW_PASSED_OP);

    gw_status status = gw_engines_enter(comm, &engine, &reason);
    if (status == GW_OK && engine == NULL) {
        if (reason == GW_PASSED_STARPU || reason == GW_PASSED_IDUP || reason == GW_PASSED_TOO_MANY)
            explain(comm, reason, NULL);
        return pass_on(reason);
    }
    if (status == GW_OK)
        status = reduce(engine, call, element, options);
    if (status != GW_OK && is_refusal(engine, status)) {
        explain(comm, GW_PASSED_REFUSED, gw_last_error());
        return pass_on(GW_PASSED_REFUSED);
    }
    *result = status == GW_OK ? MPI_SUCCESS : raise_error(comm, status);
    return true;
}

static void note_idup(gw_mpi_handle comm)
{
    if (is_live((MPI_Comm)comm))
        gw_engines_note_idup((MPI_Comm)comm);
}

static void finish(void)
{
    if (!mpi_is_running())
        return;
    finished = true;
    gw_engines_finish();
    if (reports)
        gw_report_print(world_rank(), reports_json);
}

const gw_server gw_preload_server = {start, allreduce, note_idup, finish};
