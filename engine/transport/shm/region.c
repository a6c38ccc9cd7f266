#include "transport/shm/region.h"

#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    PAGE = 64 << 10, /* the largest that Linux commonly has */
    LEAST_RING = 16 << 10,
    LARGEST_RING = 512 << 10,
    ALL_RINGS = 2 << 20,
    HEAP_START = 8 << 20,
    KEPT_END = HEAP_START + (32 << 20),
    REGION_BYTES = 256 << 20 /* of addresses; only what is in use takes memory */
};

_Static_assert(PAGE + GW_SHM_MOST_RANKS * (sizeof(gw_ring) + LEAST_RING) <= HEAP_START,
               "the rings end before the heap");

static size_t ring_capacity(int ranks)
{
    size_t capacity = LARGEST_RING;
    while (capacity > LEAST_RING && capacity * (size_t)ranks > ALL_RINGS)
        capacity /= 2;
    return capacity;
}

static size_t ring_offset(int ranks, int place)
{
    return PAGE + (size_t)place * (sizeof(gw_ring) + ring_capacity(ranks));
}

gw_ring_end gw_region_ring(gw_region *region, int ranks, int place)
{
    return (gw_ring_end){(gw_ring *)((char *)region + ring_offset(ranks, place)),
                         ring_capacity(ranks)};
}

static gw_text name_of(gw_region_address address)
{
    gw_text name = {0};
    gw_text_add(&name, "gradweave-%016" PRIx64, address.nonce);
    return name;
}

static gw_region *map(int descriptor)
{
    void *region = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (region == MAP_FAILED)
        return NULL;
    /* A core dump would fill in all the unused pages. */
    madvise(region, REGION_BYTES, MADV_DONTDUMP);
    return region;
}

/* Passing a limit on files would raise SIGXFSZ, and limited addresses are the application's. */
static bool is_within_limits(void)
{
    struct rlimit files;
    struct rlimit addresses;

    return getrlimit(RLIMIT_FSIZE, &files) == 0 && files.rlim_cur >= REGION_BYTES &&
           getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur == RLIM_INFINITY;
}

/* Takes the memory now, since a page that is missing at its first use would raise SIGBUS. */
static bool commit(int descriptor, size_t offset, size_t bytes)
{
    return fallocate(descriptor, 0, (off_t)offset, (off_t)bytes) == 0;
}

bool gw_region_create(int ranks, gw_own_region *own)
{
    gw_region_address *address = &own->address;

    *own = (gw_own_region){.address.pid = getpid(), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (ranks > GW_SHM_MOST_RANKS || !is_within_limits() ||
        getrandom(&address->nonce, sizeof address->nonce, 0) != sizeof address->nonce)
        return false;

    const int descriptor = address->descriptor = memfd_create(name_of(*address).chars, MFD_CLOEXEC);
    if (descriptor < 0)
        return false;
    if (ftruncate(descriptor, REGION_BYTES) == 0 &&
        commit(descriptor, 0, ring_offset(ranks, ranks)))
        own->region = map(descriptor);
    if (own->region == NULL)
        close(descriptor);
    return own->region != NULL;
}

void gw_region_destroy(gw_own_region *own)
{
    if (!own->is_held)
        gw_region_unmap(own->region);
    close(own->address.descriptor);
    free(own->allocated.at);
}

gw_region *gw_region_map(gw_region_address address)
{
    gw_text path = {0};
    char target[64] = "";

    /* In another container, those numbers may be of any file of any process. */
    gw_text_add(&path, "/proc/%d/fd/%d", address.pid, address.descriptor);
    if (readlink(path.chars, target, sizeof target - 1) < 0 ||
        strstr(target, name_of(address).chars) == NULL)
        return NULL;

    const int descriptor = open(path.chars, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    gw_region *region = map(descriptor);
    close(descriptor);
    return region;
}

void gw_region_unmap(gw_region *region)
{
    if (region != NULL)
        munmap(region, REGION_BYTES);
}

void *gw_region_allocate(gw_own_region *own, size_t bytes)
{
    const gw_range heap = {HEAP_START, REGION_BYTES - HEAP_START};
    size_t offset = 0;

    bytes = gw_round_up(bytes, GW_RING_LINE);
    pthread_mutex_lock(&own->lock);
    const bool fits = gw_ranges_take(&own->allocated, heap, bytes, &offset);
    pthread_mutex_unlock(&own->lock);
    if (!fits)
        return NULL;

    void *memory = (char *)own->region + offset;
    if (commit(own->address.descriptor, offset, bytes))
        return memset(memory, 0, bytes);
    gw_region_release(own, memory);
    return NULL;
}

void gw_region_release(gw_own_region *own, void *memory)
{
    const size_t offset = gw_region_offset(own->region, memory);

    pthread_mutex_lock(&own->lock);
    const size_t end = offset + gw_ranges_return(&own->allocated, offset);
    /* The heap's first pages stay for the next plan, since fresh ones cost it ten exchanges. */
    const size_t start = GW_MAX(offset, (size_t)KEPT_END);
    if (start < end)
        fallocate(own->address.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start,
                  (off_t)(end - start));
    pthread_mutex_unlock(&own->lock);
}

size_t gw_region_offset(const gw_region *region, const void *data)
{
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)region;
    return offset < REGION_BYTES ? offset : 0;
}
