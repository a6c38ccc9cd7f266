#include "codelets/cuda/writer.cuh"

#include "codelets/cuda/walk.cuh"

#include <pthread.h>

namespace gw
{
namespace
{

constexpr int PAGES = 480;
constexpr size_t PAGE_BYTES = 4096;

/* Each side of gw_cuda_pages. */
template <class Status> struct pages {
    task at[PAGES][PAGE_BYTES / sizeof(task)];
    Status status[PAGES];
};

using pinned_pages = pages<int>; /* whether each is busy */
using device_pages = pages<counters>;

static_assert(sizeof(device_pages) <= GW_CUDA_PAGES_BYTES && PAGE_BYTES % sizeof(task) == 0);
static_assert(sizeof(task) + LONGEST_CHAIN * sizeof(op) <= sizeof(worklist::near));

/* Returns the first of so many in a row, or -1. */
int take_pages(const gw_cuda_pages &from, size_t wanted)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int *busy = static_cast<pinned_pages *>(from.pinned)->status;
    size_t end = 0, run = 0;

    pthread_mutex_lock(&lock);
    for (; end < PAGES && run < wanted; end++)
        run = __atomic_load_n(&busy[end], __ATOMIC_ACQUIRE) ? 0 : run + 1;
    for (size_t i = end - run; run == wanted && i < end; i++)
        busy[i] = 1;
    pthread_mutex_unlock(&lock);
    return run == wanted ? int(end - run) : -1;
}

} // namespace

worklist_writer::worklist_writer(const gw_cuda_queue *on, kernel needed, size_t all_tasks,
                                 size_t ops, bool has_stages)
    : launches{on->stream}, by(needed.function != nullptr ? needed : kernel{walk<plain>, WARPS})
{
    const gw_cuda_pages &from = on->batch->pages;
    const size_t bytes = all_tasks * sizeof(task) + ops * sizeof(op);
    const bool is_long = bytes > sizeof list.near;
    const size_t wanted = gw_divide_up(bytes, PAGE_BYTES);
    const int first =
        (has_stages || is_long) && from.pinned != nullptr ? take_pages(from, wanted) : -1;

    begin(list.near, sizeof list.near, &list.near_tasks);
    list.first_paged = UINT32_MAX;
    if (first < 0)
        return;
    list.count = &static_cast<device_pages *>(from.device)->status[first];
    list.busy = &static_cast<pinned_pages *>(from.pinned)->status[first];
    list.pages = int(wanted);
    if (is_long)
        page_out(from, first, bytes);
}

void worklist_writer::begin(task *room, size_t bytes, int *count)
{
    front = room;
    back = reinterpret_cast<op *>(reinterpret_cast<char *>(room) + bytes);
    tasks = count;
    *tasks = 0;
    last_chain = nullptr;
}

void worklist_writer::page_out(const gw_cuda_pages &from, int first_page, size_t bytes)
{
    task *written = static_cast<pinned_pages *>(from.pinned)->at[first_page];
    task *read = static_cast<device_pages *>(from.device)->at[first_page];
    const op upload = plain::call_of(copying{read, written, 4}).what;

    add(0, &upload, 1, {0, bytes / 4}, WARPS * TILE, gw_divide_up(bytes / 4, WARPS * TILE));
    list.first_paged = unsigned(tickets);
    list.paged = read;
    begin(written, bytes, &list.paged_tasks);
}

void worklist_writer::add(int stage, const op *chain, size_t ops, const piece &of, size_t span,
                          size_t items)
{
    const auto gap = [&] {
        return size_t(reinterpret_cast<char *>(back) - reinterpret_cast<char *>(front));
    };
    const bool is_full = gap() < sizeof(task) + (chain != last_chain ? ops * sizeof(op) : 0);

    if (list.count == nullptr && (is_full || stage != last_stage))
        launch();
    if (stage != last_stage)
        after = tickets;
    if (chain != last_chain)
        memcpy(back -= ops, chain, ops * sizeof(op));
    *front = {of, span, unsigned(tickets), unsigned(after), unsigned(ops), unsigned(gap())};
    front++;
    ++*tasks;
    tickets += items;
    last_chain = chain;
    last_stage = stage;
}

void worklist_writer::launch()
{
    launches.then(by.function, tickets, by.warps * WARP, list);
    begin(list.near, sizeof list.near, &list.near_tasks);
    tickets = 0;
}

int worklist_writer::finish()
{
    launch();
    for (int i = 0; launches.error != cudaSuccess && i < list.pages; i++)
        __atomic_store_n(&list.busy[i], 0, __ATOMIC_RELEASE);
    return launches.error;
}

} // namespace gw
