/*
 * The StarPU handles that order a plan's jobs. They hold no data, so any plan can reuse any.
 *
 * They are kept until the session ends: StarPU 1.3 leaks a small block with each handle that it
 * frees, and those blocks would pin down the heap's free space between them.
 */
#ifndef GW_RUNTIME_STARPU_HANDLES_H
#define GW_RUNTIME_STARPU_HANDLES_H

#include <stddef.h>

typedef struct _starpu_data_state *gw_handle;

/* NULL if memory runs out. */
gw_handle gw_handle_take(void);

/* Every job that uses it must have ended. NULL is ignored. */
void gw_handle_return(gw_handle handle);

/* What StarPU allocates for one. */
size_t gw_handle_bytes(void);

/* Bracket the session. All handles must have been returned by its end. */
void gw_handles_open(void);
void gw_handles_close(void);

#endif
