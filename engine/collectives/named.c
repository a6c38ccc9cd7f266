#include "collectives/named.h"

#include <stdlib.h>
#include <string.h>

/* The place of the first entry that does not sort before `name`. */
static size_t place_of(const gw_registry *registry, const char *name)
{
    size_t low = 0;
    for (size_t high = registry->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(registry->at[middle]->tensor.name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void free_entry(gw_named *named)
{
    gw_comm_dispose(named->state.comm, named->packed);
    gw_plan_free(named->plan);
    gw_codec_state_free(&named->state);
    gw_tensor_free(&named->tensor);
    free(named->options);
    free(named);
}

gw_named *gw_registry_find(const gw_registry *registry, const char *name)
{
    const size_t place = place_of(registry, name);
    return place < registry->count && strcmp(registry->at[place]->tensor.name, name) == 0
               ? registry->at[place]
               : NULL;
}

gw_named *gw_registry_add(gw_registry *registry, gw_comm *comm, const char *name)
{
    gw_named *named = calloc(1, sizeof *named);
    if (named == NULL)
        return NULL;
    named->tensor = (gw_tensor){.name = strdup(name), .state = &named->state};
    named->state.comm = comm;
    if (named->tensor.name == NULL || !gw_array_reserve(registry, 1)) {
        free_entry(named);
        return NULL;
    }

    const size_t place = place_of(registry, name);
    memmove(&registry->at[place + 1], &registry->at[place],
            (registry->count++ - place) * sizeof(gw_named *));
    registry->at[place] = named;
    return named;
}

void gw_registry_remove(gw_registry *registry, const char *name)
{
    if (gw_registry_find(registry, name) == NULL)
        return;
    const size_t place = place_of(registry, name);
    free_entry(registry->at[place]);
    memmove(&registry->at[place], &registry->at[place + 1],
            (--registry->count - place) * sizeof(gw_named *));
}

void gw_registry_remove_oldest(gw_registry *registry)
{
    const gw_named *oldest = registry->at[0];
    for (size_t i = 1; i < registry->count; i++)
        if (registry->at[i]->last_use < oldest->last_use)
            oldest = registry->at[i];
    gw_registry_remove(registry, oldest->tensor.name);
}

void gw_registry_clear(gw_registry *registry)
{
    for (size_t i = 0; i < registry->count; i++)
        free_entry(registry->at[i]);
    free(registry->at);
    *registry = (gw_registry){0};
}
