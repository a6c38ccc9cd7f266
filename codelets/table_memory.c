#include "codelets/table_memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A smaller room is never worth shrinking. */
static const size_t KEPT_ROOM_BYTES = (size_t)16 << 20;

/* Huge pages are mapped directly: malloc() would pad each one, and keep those that are freed. */
static char *allocate(size_t bytes)
{
    if (bytes % GW_HUGE_PAGE != 0)
        return aligned_alloc(GW_CACHE_LINE, gw_round_up(bytes, GW_CACHE_LINE));

    char *mapped = mmap(NULL, bytes + GW_HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    /* The upper end adjoins the last mapping, and the kernel, which counts them, joins the two. */
    const size_t above = (uintptr_t)mapped % GW_HUGE_PAGE;
    char *aligned = mapped + GW_HUGE_PAGE - above;
    munmap(mapped, GW_HUGE_PAGE - above);
    if (above > 0)
        munmap(aligned + bytes, above);
    madvise(aligned, bytes, MADV_HUGEPAGE);
    return aligned;
}

static void release(char *memory, size_t bytes)
{
    if (memory != NULL && bytes % GW_HUGE_PAGE == 0)
        munmap(memory, bytes);
    else
        free(memory);
}

bool gw_pages_resize(gw_pages *pages, size_t count)
{
    const size_t before = pages->list.count;
    bool ok = count <= before || gw_array_reserve(&pages->list, count - before);

    while (ok && pages->list.count < count) {
        char *page = allocate(pages->page_bytes);
        ok = page != NULL;
        if (ok)
            pages->list.at[pages->list.count++] = page;
    }
    while (pages->list.count > (ok ? count : before))
        release(pages->list.at[--pages->list.count], pages->page_bytes);
    if (pages->list.count == 0) {
        free(pages->list.at);
        *pages = (gw_pages){pages->page_bytes};
    }
    return ok;
}

bool gw_room_reset(gw_room *room, size_t arrays, size_t bytes)
{
    bytes += arrays * GW_CACHE_LINE;
    room->used = 0;
    if (bytes <= room->bytes && room->bytes <= GW_MAX(4 * bytes, KEPT_ROOM_BYTES))
        return true;

    gw_room_free(room);
    bytes += bytes / 8;
    if (bytes >= GW_HUGE_PAGE / 2)
        bytes = gw_round_up(bytes, GW_HUGE_PAGE);
    room->data = allocate(bytes);
    room->bytes = room->data != NULL ? bytes : 0;
    return room->data != NULL;
}

void *gw_room_take(gw_room *room, size_t bytes)
{
    void *taken = room->data + room->used;
    room->used += gw_round_up(bytes, GW_CACHE_LINE);
    return taken;
}

void gw_room_free(gw_room *room)
{
    release(room->data, room->bytes);
    *room = (gw_room){0};
}
