#include "runtime/starpu/handles.h"

#include "base/array.h"

#include <malloc.h>
#include <starpu.h>

enum {
    LEAST_ALLOCATION = 32
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GW_ARRAY(gw_handle) idle; /* with room for all, so that returning one cannot fail */
static size_t registered, handle_bytes;

gw_handle gw_handle_take(void)
{
    gw_handle handle = NULL;

    pthread_mutex_lock(&lock);
    if (idle.count > 0) {
        handle = idle.at[--idle.count];
    } else if (gw_array_reserve(&idle, registered + 1)) {
        registered++;
        starpu_void_data_register(&handle);
        /* The application may have turned the default off for its own data. */
        starpu_data_set_sequential_consistency_flag(handle, 1);
    }
    pthread_mutex_unlock(&lock);
    return handle;
}

void gw_handle_return(gw_handle handle)
{
    if (handle == NULL)
        return;
    pthread_mutex_lock(&lock);
    idle.at[idle.count++] = handle;
    pthread_mutex_unlock(&lock);
}

size_t gw_handle_bytes(void)
{
    return handle_bytes;
}

/* A handle's size depends on how StarPU was built. Each memory node adds an empty interface. */
void gw_handles_open(void)
{
    gw_handle handle = gw_handle_take();

    handle_bytes = malloc_usable_size(handle) + (size_t)LEAST_ALLOCATION * STARPU_MAXNODES;
    gw_handle_return(handle);
}

void gw_handles_close(void)
{
    while (idle.count > 0)
        starpu_data_unregister_no_coherency(idle.at[--idle.count]);
    registered = 0;
}
