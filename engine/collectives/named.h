/* The tensors of an engine's collectives, each with its plan, by name. */
#ifndef GW_COLLECTIVES_NAMED_H
#define GW_COLLECTIVES_NAMED_H

#include "collectives/tensor.h"

typedef struct gw_named {
    gw_tensor tensor;
    gw_codec_state state;
    gw_plan *plan;
    gw_collective_buffers buffers;
    gw_signature signature;
    gw_collective_kind kind;
    int root;
    uint64_t last_use;
    struct gw_request *request;                      /* in flight, or NULL */
    _Atomic(struct gw_submission *) last_submission; /* likewise */
    char *packed;                                    /* a StarPU matrix without its gaps, or NULL */

    /* Of the last call, as spelled; the next is rarely different, and then needs no parsing. */
    char *options;
} gw_named;

/* Sorted by name. */
typedef GW_ARRAY(gw_named *) gw_registry;

gw_named *gw_registry_find(const gw_registry *registry, const char *name);

/* Adds an entry with no plan yet. NULL if memory runs out. */
gw_named *gw_registry_add(gw_registry *registry, gw_comm *comm, const char *name);

/* Frees the entry and its plan, if there is one. */
void gw_registry_remove(gw_registry *registry, const char *name);
void gw_registry_remove_oldest(gw_registry *registry);
void gw_registry_clear(gw_registry *registry);

#endif
