#include "tests/table/scarcity.h"

#include "comm/progress.h"
#include "tests/support/wrap.h"
#include "transport/shm/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(aligned_alloc);
WRAP(posix_memalign);
WRAP(strdup);
WRAP(mmap);
WRAP(gw_progress_poll);
WRAP(gw_channel_advance);

static atomic_int countdown;
static atomic_bool struck;
static _Thread_local int exempt;

void scarcity_begin(int nth)
{
    struck = false;
    countdown = nth;
}

bool scarcity_end(void)
{
    countdown = 0;
    return struck;
}

static bool fails(void)
{
    if (exempt > 0 || countdown <= 0 || --countdown != 0)
        return false;
    struck = true;
    errno = ENOMEM;
    return true;
}

void *wrapped_malloc(size_t bytes)
{
    return fails() ? NULL : real_malloc(bytes);
}

void *wrapped_calloc(size_t count, size_t size)
{
    return fails() ? NULL : real_calloc(count, size);
}

void *wrapped_realloc(void *memory, size_t bytes)
{
    return fails() ? NULL : real_realloc(memory, bytes);
}

void *wrapped_aligned_alloc(size_t alignment, size_t bytes)
{
    return fails() ? NULL : real_aligned_alloc(alignment, bytes);
}

int wrapped_posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    return fails() ? ENOMEM : real_posix_memalign(memory, alignment, bytes);
}

char *wrapped_strdup(const char *text)
{
    return fails() ? NULL : real_strdup(text);
}

void *wrapped_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    return fails() ? MAP_FAILED : real_mmap(address, bytes, protection, flags, file, offset);
}

/* A rank that cannot post a transfer cannot tell the others either, so that ends the engine. */
bool wrapped_gw_progress_poll(void)
{
    exempt++;
    const bool moved = real_gw_progress_poll();
    exempt--;
    return moved;
}

/* An early message that finds no memory waits in its ring, so no call fails for it. */
gw_status wrapped_gw_channel_advance(gw_channel *channel)
{
    exempt++;
    const gw_status status = real_gw_channel_advance(channel);
    exempt--;
    return status;
}
