/* Stands between the emulated command and what it checks, and plants the fault that $FAULT names.
 */
#include "codelets/codec.h"
#include "tests/cuda/standin/standin.h"
#include "tests/gpu_bench/cuda/faults.h"

#include <gradweave.h>

typedef int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                   void *code);
typedef gw_status allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                            size_t count, gw_dtype type, const char *options);

encode real_encode __asm__("__real_gw_codec_encode");
encode faulty_encode __asm__("__wrap_gw_codec_encode");
allreduce real_allreduce __asm__("__real_gw_allreduce");
allreduce faulty_allreduce __asm__("__wrap_gw_allreduce");

/* The GPU's kernel gets device pointers, so this spoils only the CPU's result. */
int faulty_encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    const int result = real_encode(codec, key, count, in, residual, code);

    if (is_fault("one-bit") && residual != NULL && standin_back_door(in) == NULL)
        ((unsigned char *)residual)[(count - 1) * sizeof(float)] ^= 1;
    return result;
}

gw_status faulty_allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                           size_t count, gw_dtype type, const char *options)
{
    int rank;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (standin_back_door(in) == NULL || standin_back_door(out) == NULL)
        return GW_ERR_ARGUMENT;
    if (is_fault("stale"))
        return GW_OK;

    const gw_status status = real_allreduce(engine, name, in, out, count, type, options);
    if (is_fault("copy") && rank == 1) {
        standin_settings settings = standin_defaults();
        settings.failing_call = 1;
        standin_set(settings);
    }
    return status;
}
