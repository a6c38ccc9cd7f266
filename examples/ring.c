/* Neighbour averaging on a ring, in 8 bits: mpirun -np 4 build/examples/ring */
#include <gradweave.h>
#include <gradweave/plan.h>
#include <stdio.h>

/* One program for all ranks: each takes the mean of its own code and its two neighbours'. */
static gw_buffer declare_averaging(gw_graph *g, int p, size_t count)
{
    const gw_buffer x = gw_graph_buffer(g, "x", GW_CALLER, count, GW_F32, 0);
    const gw_buffer residual = gw_graph_buffer_like(g, "residual", GW_STATE, x);
    const gw_coding coding = gw_graph_coding(g, GW_F32, "codec=8bit");
    gw_ref codes[p];

    for (int r = 0; r < p; r++)
        codes[r] = gw_graph_encode(g, coding, gw_tile(x, r, 0), gw_tile(residual, r, 0));
    for (int r = 0; r < p; r++) {
        const gw_ref sum = gw_tile(x, r, 0);
        gw_graph_decode(g, coding, sum, codes[r]);
        gw_graph_accumulate(g, coding, sum, sum, gw_graph_send(g, r, codes[(r + 1) % p]));
        gw_graph_accumulate(g, coding, sum, sum, gw_graph_send(g, r, codes[(r + p - 1) % p]));
        gw_graph_divide(g, sum, 3);
    }
    return x;
}

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    float values[4096];
    for (int i = 0; i < 4096; i++)
        values[i] = (float)rank + (float)(i % 64) / 256;

    gw_engine *engine;
    gw_graph *graph;
    gw_plan *plan;
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));
    check(gw_graph_create(ranks, &graph));
    const gw_buffer x = declare_averaging(graph, ranks, 4096);
    check(gw_plan_create(engine, graph, NULL, &plan));
    gw_graph_destroy(graph);
    check(gw_plan_bind(plan, x, values));
    for (int step = 0; step < 50; step++)
        check(gw_plan_run(plan));
    printf("rank %d: from %d to %.1f\n", rank, rank, values[0]);
    check(gw_plan_destroy(plan));
    check(gw_engine_destroy(engine));
    return MPI_Finalize();
}
