/* Pulls a weight toward the mean of all ranks' targets: mpirun -np 2 build/examples/tasks */
#include "start.h"

#include <gradweave/starpu.h>
#include <stdio.h>

static int rank;
static float weight, grad;

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static float *values(void *buffer)
{
    return (float *)STARPU_VECTOR_GET_PTR(buffer); /* NOLINT(performance-no-int-to-ptr) */
}

static void backward(void *data[], void *argument)
{
    (void)argument;
    *values(data[1]) = *values(data[0]) - (float)(rank + 1);
}

static void update(void *data[], void *argument)
{
    (void)argument;
    *values(data[1]) -= 0.1F * *values(data[0]);
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    start_starpu_on_all_ranks(NULL); /* before the engine, which then uses its workers */

    gw_engine *engine;
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));

    struct starpu_codelet backward_cl = {.cpu_funcs = {backward}, .nbuffers = 2};
    struct starpu_codelet update_cl = {.cpu_funcs = {update}, .nbuffers = 2};
    starpu_data_handle_t w, g;
    starpu_vector_data_register(&w, STARPU_MAIN_RAM, (uintptr_t)&weight, 1, sizeof weight);
    starpu_vector_data_register(&g, STARPU_MAIN_RAM, (uintptr_t)&grad, 1, sizeof grad);

    for (int step = 0; step < 100; step++) { /* only submits */
        starpu_task_insert(&backward_cl, STARPU_R, w, STARPU_W, g, 0);
        check(gw_starpu_allreduce(engine, "grad", g, "op=mean"));
        starpu_task_insert(&update_cl, STARPU_R, g, STARPU_RW, w, 0);
    }
    starpu_task_wait_for_all();
    check(gw_engine_status(engine)); /* an exchange may fail after its call */

    starpu_data_unregister(g);
    starpu_data_unregister(w);
    printf("rank %d has %.2f\n", rank, weight);
    check(gw_engine_destroy(engine));
    starpu_shutdown();
    return MPI_Finalize();
}
