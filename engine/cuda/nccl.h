/* NCCL's calls. They are loaded at run time, so that no build needs NCCL. */
#ifndef GW_CUDA_NCCL_H
#define GW_CUDA_NCCL_H

#include "cuda/gpu.h"

/* From nccl.h, whose numbers and layouts are NCCL's ABI. */
enum {
    GW_NCCL_IN_PROGRESS = 7, /* a result */
    GW_NCCL_UINT8 = 1,
    GW_NCCL_FLOAT32 = 7,
    GW_NCCL_FLOAT64 = 8,
    GW_NCCL_SUM = 0,
    GW_NCCL_MAX = 2,
    GW_NCCL_MIN = 3
};

typedef struct ncclComm *gw_nccl_comm;

typedef struct gw_nccl_id {
    char bytes[128];
} gw_nccl_id;

/* As in NCCL 2.14. Later releases see that from `version`, and give their new fields defaults. */
typedef struct gw_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} gw_nccl_config;

#define GW_NCCL_NONBLOCKING ((gw_nccl_config){sizeof(gw_nccl_config), 0xcafebeef, 21400, 0})

typedef struct gw_nccl_calls {
    int (*get_version)(int *version);
    const char *(*get_error_string)(int result);
    int (*get_unique_id)(gw_nccl_id *id);
    /* Blocks if `config` is NULL. */
    int (*init_rank)(gw_nccl_comm *comm, int ranks, gw_nccl_id id, int rank,
                     gw_nccl_config *config);
    int (*get_async_error)(gw_nccl_comm comm, int *result);
    int (*destroy)(gw_nccl_comm comm);
    int (*abort)(gw_nccl_comm comm);
    int (*group_start)(void);
    int (*group_end)(void);
    int (*send)(const void *data, size_t count, int type, int peer, gw_nccl_comm comm,
                gw_stream stream);
    int (*receive)(void *data, size_t count, int type, int peer, gw_nccl_comm comm,
                   gw_stream stream);
    int (*allreduce)(const void *in, void *out, size_t count, int type, int op, gw_nccl_comm comm,
                     gw_stream stream);
} gw_nccl_calls;

/* Usable once gw_nccl_load() has succeeded. */
extern gw_nccl_calls gw_nccl;

/* Takes the process's own libnccl.so.2, such as PyTorch's, or else the one that the loader finds.
 */
gw_status gw_nccl_load(void);

/* Whether other code of the process has loaded it first, and so may have communicators. */
bool gw_nccl_is_shared(void);

/* The status for a call's result. A call that is in progress has not failed. */
gw_status gw_nccl_check(int gpu, int result, const char *what);

#endif
