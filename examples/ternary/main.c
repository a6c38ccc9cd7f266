/* Register a codec, use it and audit it: mpirun -np 2 build/examples/own_codec */
#include "ternary.h"

#include <gradweave.h>
#include <gradweave/audit.h>
#include <stdio.h>

enum {
    COUNT = 4096,
    STEPS = 2000
};

int main(int argc, char **argv)
{
    static float grad[COUNT], mean[COUNT];
    gw_engine *engine = NULL;
    gw_audit audit;
    double total = 0;

    MPI_Init(&argc, &argv);
    for (int i = 0; i < COUNT; i++)
        grad[i] = (float)(i % 5);

    gw_status status = gw_codec_register(&ternary);
    if (status == GW_OK)
        status = gw_engine_create(MPI_COMM_WORLD, NULL, &engine);
    for (int step = 0; step < STEPS && status == GW_OK; step++) {
        status = gw_allreduce(engine, "grad", grad, mean, COUNT, GW_F32,
                              "codec=ternary, op=mean, audit=on");
        total += mean[3];
    }
    if (status != GW_OK || gw_audit_get(engine, "grad", &audit) != GW_OK ||
        gw_engine_destroy(engine) != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
        return 1;
    }
    printf("a coding is off by %.0f%%, but 3 arrives as %.1f on average\n", 100 * audit.error,
           total / STEPS);
    return MPI_Finalize();
}
