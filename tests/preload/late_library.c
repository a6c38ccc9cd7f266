/* Loads libgradweave after a served call, as a late `import gradweave` does. The two copies of the
 * library then share one StarPU. */
#include <dlfcn.h>
#include <gradweave.h>
#include <stdio.h>

#define CALL(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))

enum {
    COUNT = 1 << 20
};

int main(int argc, char **argv)
{
    static float values[COUNT] = {1};
    gw_engine *engine;

    MPI_Init(&argc, &argv);
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (library == NULL ||
        CALL(library, gw_engine_create)(MPI_COMM_WORLD, NULL, &engine) != GW_OK ||
        CALL(library, gw_allreduce)(engine, "a", values, values, COUNT, GW_F32, NULL) != GW_OK)
        return 1;
    printf("the sum is %g\n", values[0]);
    return CALL(library, gw_engine_destroy)(engine) != GW_OK || MPI_Finalize() != MPI_SUCCESS;
}
