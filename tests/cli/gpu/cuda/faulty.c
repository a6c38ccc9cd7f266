/* Stands between the emulated command and what it checks, and plants the fault that $FAULT names.
 */
#include "codelets/codecs/codec.h"
#include "codelets/reduce/values.h"
#include "codelets/table/store.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/support/wrap.h"

#include <gradweave.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                   void *code);
typedef gw_squares squares(gw_dtype type, size_t count, const void *in, const void *decoded,
                           const void *residual);
typedef void add(gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots);
typedef gw_status allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                            size_t count, gw_dtype type, const char *options);

encode real_encode __asm__("__real_gw_codec_encode");
encode faulty_encode __asm__("__wrap_gw_codec_encode");
squares real_squares __asm__("__real_gw_values_squares");
squares faulty_squares __asm__("__wrap_gw_values_squares");
add real_add __asm__("__real_gw_store_add");
add faulty_add __asm__("__wrap_gw_store_add");
allreduce real_allreduce __asm__("__real_gw_allreduce");
allreduce faulty_allreduce __asm__("__wrap_gw_allreduce");

WRAP(dlopen);

static bool is_fault(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

void *wrapped_dlopen(const char *file, int mode)
{
    const bool is_missing =
        is_fault("nccl-missing") && file != NULL && strstr(file, "nccl") != NULL;
    return real_dlopen(is_missing ? "libnccl-missing.so.2" : file, mode);
}

/* The GPU's kernel gets device pointers, so this spoils only the CPU's result. */
int faulty_encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    const int result = real_encode(codec, key, count, in, residual, code);

    if (is_fault("one-bit") && residual != NULL && standin_back_door(in) == NULL)
        ((unsigned char *)residual)[(count - 1) * sizeof(float)] ^= 1;
    return result;
}

gw_squares faulty_squares(gw_dtype type, size_t count, const void *in, const void *decoded,
                          const void *residual)
{
    return real_squares(type, count - is_fault("one-short"), in, decoded, residual);
}

void faulty_add(gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots)
{
    real_add(store, keys, count, slots);
    store->count -= is_fault("one-short");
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
