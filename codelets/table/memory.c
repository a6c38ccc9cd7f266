#include "codelets/table/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A smaller region is never worth shrinking. */
static const size_t KEPT_REGION_BYTES = (size_t)16 << 20;

/* Huge pages are mapped directly: malloc() would pad each one, and keep those that are freed. */
static char *allocate(gw_heap *heap, size_t bytes)
{
    if (heap != NULL)
        return heap->allocate(heap, bytes);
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

static void release(gw_heap *heap, void *memory, size_t bytes)
{
    if (heap != NULL)
        heap->release(heap, memory);
    else if (memory != NULL && bytes % GW_HUGE_PAGE == 0)
        munmap(memory, bytes);
    else
        free(memory);
}

void gw_heap_copy(gw_heap *heap, void *to, const void *from, size_t bytes)
{
    if (heap != NULL)
        heap->copy(heap, to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static bool reserve(gw_pages *pages, size_t more)
{
    const size_t capacity = pages->list.capacity;

    if (!gw_array_reserve(&pages->list, more))
        return false;
    if (pages->heap == NULL || pages->list.capacity == capacity)
        return true;
    char **mirror = (char **)allocate(pages->heap, pages->list.capacity * sizeof *mirror);
    if (mirror == NULL) {
        pages->list.capacity = capacity;
        return false;
    }
    gw_heap_copy(pages->heap, mirror, pages->list.at, pages->list.count * sizeof *mirror);
    release(pages->heap, pages->mirror, 0);
    pages->mirror = mirror;
    return true;
}

bool gw_pages_resize(gw_pages *pages, size_t count)
{
    const size_t before = pages->list.count;
    bool ok = count <= before || reserve(pages, count - before);

    while (ok && pages->list.count < count) {
        char *page = allocate(pages->heap, pages->page_bytes);
        ok = page != NULL;
        if (ok)
            pages->list.at[pages->list.count++] = page;
    }
    if (ok && count > before && pages->heap != NULL)
        gw_heap_copy(pages->heap, pages->mirror + before, pages->list.at + before,
                     (count - before) * sizeof *pages->mirror);
    while (pages->list.count > (ok ? count : before))
        release(pages->heap, pages->list.at[--pages->list.count], pages->page_bytes);
    if (pages->list.count == 0) {
        free(pages->list.at);
        release(pages->heap, pages->mirror, 0);
        *pages = (gw_pages){pages->page_bytes, pages->heap};
    }
    return ok;
}

bool gw_region_reset(gw_region *region, size_t bytes)
{
    bytes = GW_MAX(bytes, (size_t)GW_CACHE_LINE);
    if (bytes <= region->bytes && region->bytes <= GW_MAX(4 * bytes, KEPT_REGION_BYTES))
        return true;

    gw_region_free(region);
    bytes += bytes / 8;
    if (bytes >= GW_HUGE_PAGE / 2)
        bytes = gw_round_up(bytes, GW_HUGE_PAGE);
    region->data = allocate(region->heap, bytes);
    region->bytes = region->data != NULL ? bytes : 0;
    return region->data != NULL;
}

bool gw_region_lay_out(gw_region *region, const gw_region_array *arrays)
{
    size_t bytes = 0;

    for (const gw_region_array *a = arrays; a->pointer_variable != NULL; a++)
        bytes += gw_round_up(a->bytes, GW_CACHE_LINE);
    if (!gw_region_reset(region, bytes))
        return false;
    for (char *at = region->data; arrays->pointer_variable != NULL; arrays++) {
        memcpy(arrays->pointer_variable, &at, sizeof at);
        at += gw_round_up(arrays->bytes, GW_CACHE_LINE);
    }
    return true;
}

void gw_region_free(gw_region *region)
{
    release(region->heap, region->data, region->bytes);
    *region = (gw_region){region->heap};
}
