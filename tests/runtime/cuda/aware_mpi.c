/* Makes MPI CUDA-aware for the stand-in: it reaches device memory at once, in no stream's order. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

#include <cuda.h>
#include <pthread.h>

bool mpi_is_aware;

int MPIX_Query_cuda_support(void)
{
    return mpi_is_aware;
}

static void *reach(const void *buffer)
{
    void *door = standin_back_door(buffer);

    assert_true(door == NULL || mpi_is_aware);
    return door != NULL ? door : (void *)buffer;
}

/* The receives into device memory that have not ended. Sends may all share one request. */
static struct {
    pthread_mutex_t lock;
    MPI_Request at[4096];
    size_t count;
} open_receives = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void assert_context(void)
{
    CUcontext context = NULL;

    cuCtxGetCurrent(&context);
    assert_non_null(context);
}

/* The poster then loses its context, as if it were another thread that went on. */
static void check_post(const void *buffer)
{
    if (standin_back_door(buffer) == NULL)
        return;
    assert_context();
    cuCtxSetCurrent(NULL);
}

static void remember(MPI_Request request)
{
    pthread_mutex_lock(&open_receives.lock);
    assert_true(open_receives.count < LENGTH(open_receives.at));
    open_receives.at[open_receives.count++] = request;
    pthread_mutex_unlock(&open_receives.lock);
}

/* Returns whether the request was an open receive, whose thread must have a context. */
static bool check_out(MPI_Request request)
{
    size_t i = 0;

    pthread_mutex_lock(&open_receives.lock);
    while (i < open_receives.count && open_receives.at[i] != request)
        i++;
    const bool found = i < open_receives.count;
    if (found)
        open_receives.at[i] = open_receives.at[--open_receives.count];
    pthread_mutex_unlock(&open_receives.lock);
    if (found)
        assert_context();
    return found;
}

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    check_post(buf);
    return PMPI_Isend(reach(buf), count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    check_post(buf);
    const int result = PMPI_Irecv(reach(buf), count, datatype, source, tag, comm, request);
    if (standin_back_door(buf) != NULL)
        remember(*request);
    return result;
}

int MPI_Recv_init(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
                  MPI_Request *request)
{
    check_post(buf);
    const int result = PMPI_Recv_init(reach(buf), count, datatype, source, tag, comm, request);
    if (standin_back_door(buf) != NULL)
        remember(*request);
    return result;
}

int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
    const bool on_gpu = check_out(*request);
    const int result = PMPI_Test(request, flag, status);

    if (on_gpu && !*flag)
        remember(*request);
    return result;
}

int MPI_Testsome(int incount, MPI_Request array_of_requests[], int *outcount,
                 int array_of_indices[], MPI_Status array_of_statuses[])
{
    bool *on_gpu = calloc((size_t)incount + 1, sizeof *on_gpu);

    assert_non_null(on_gpu);
    for (int i = 0; i < incount; i++)
        on_gpu[i] = check_out(array_of_requests[i]);
    const int result =
        PMPI_Testsome(incount, array_of_requests, outcount, array_of_indices, array_of_statuses);
    for (int i = 0; i < incount; i++)
        if (on_gpu[i] && array_of_requests[i] != MPI_REQUEST_NULL)
            remember(array_of_requests[i]);
    free(on_gpu);
    return result;
}

int MPI_Cancel(MPI_Request *request)
{
    check_out(*request);
    return PMPI_Cancel(request);
}
