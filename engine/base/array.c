#include "base/array.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

bool gw_array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return true;
    if (needed > SIZE_MAX / 2 / item_size)
        return false;

    /* Copied rather than cast, since the caller's pointer is not a void pointer. */
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    const size_t grown = GW_MAX(needed, 2 * *capacity);
    items = realloc(items, grown * item_size);
    if (items == NULL)
        return false;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return true;
}

void *gw_zeroed(size_t count, size_t item_size)
{
    return calloc(GW_MAX(count, 1), item_size);
}

void gw_abandon(void *memory)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static GW_ARRAY(void *) kept;

    pthread_mutex_lock(&lock);
    (void)gw_array_push(&kept, memory);
    pthread_mutex_unlock(&lock);
}

void gw_free_at(void *pointer_variable)
{
    void *memory;
    memcpy(&memory, pointer_variable, sizeof memory);
    free(memory);
}
