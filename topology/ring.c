/* The order of a host's ranks in the ring. */
#include "topology/topology.h"

#include <stdlib.h>

enum {
    SEARCH_STEPS = 4096 /* finding a tour is NP-hard; real hosts need a few dozen */
};

/* A walk along GPU links that visits each GPU in use once. */
typedef struct tour {
    const gw_local_ranks *host;
    int gpus[GW_MAX_GPUS]; /* in use, in the order of their ranks' packages and NUMA nodes */
    int count;
    int stop_of[GW_MAX_GPUS]; /* by GPU, from 1; 0 if it is not on the walk */
    bool closed;              /* the last must link to the first */
    int steps_left;
} tour;

static int compare_ranks(const void *first, const void *second, void *context)
{
    const tour *t = context;
    const int ranks[] = {*(const int *)first, *(const int *)second};
    const gw_place *a = &t->host->places[ranks[0]];
    const gw_place *b = &t->host->places[ranks[1]];
    const int differences[] = {
        a->gpu >= 0 ? t->stop_of[a->gpu] - t->stop_of[b->gpu] : 0,
        a->package - b->package,
        a->numa_node - b->numa_node,
        a->gpu - b->gpu,
        a->span.first - b->span.first,
        ranks[0] - ranks[1],
    };

    for (size_t i = 0; i < GW_LENGTH(differences); i++)
        if (differences[i] != 0)
            return differences[i];
    return 0;
}

/* The unvisited, untried GPU with the widest link from `from`, or -1. */
static int next_gpu(const tour *t, int from, const bool *tried)
{
    const uint32_t *links = t->host->machine->links[from];
    uint32_t widest = 0;
    int next = -1;

    for (int i = 0; i < t->count; i++) {
        const int gpu = t->gpus[i];
        if (t->stop_of[gpu] == 0 && !tried[gpu] && links[gpu] > widest) {
            widest = links[gpu];
            next = gpu;
        }
    }
    return next;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the host has GPUs. */
static bool visit(tour *t, int gpu, int stop)
{
    bool tried[GW_MAX_GPUS] = {false};

    t->stop_of[gpu] = stop;
    if (stop == t->count && (!t->closed || t->host->machine->links[gpu][t->gpus[0]] > 0))
        return true;
    for (int next; t->steps_left-- > 0 && (next = next_gpu(t, gpu, tried)) >= 0; tried[next] = true)
        if (visit(t, next, stop + 1))
            return true;
    t->stop_of[gpu] = 0;
    return false;
}

/* A closed tour if there is one, and else an open one from any GPU. */
static bool find_tour(tour *t)
{
    t->closed = true;
    t->steps_left = SEARCH_STEPS;
    if (visit(t, t->gpus[0], 1))
        return true;

    t->closed = false;
    t->steps_left = SEARCH_STEPS;
    for (int i = 0; i < t->count; i++)
        if (visit(t, t->gpus[i], 1))
            return true;
    return false;
}

void gw_host_order(const gw_local_ranks *host)
{
    bool listed[GW_MAX_GPUS] = {false};
    tour t = {.host = host};

    qsort_r(host->ranks, (size_t)host->count, sizeof *host->ranks, compare_ranks, &t);
    for (int i = 0; i < host->count; i++) {
        const int gpu = gw_local_place(host, i)->gpu;
        if (gpu >= 0 && !listed[gpu]) {
            listed[gpu] = true;
            t.gpus[t.count++] = gpu;
        }
    }
    if (t.count > 2 && find_tour(&t))
        qsort_r(host->ranks, (size_t)host->count, sizeof *host->ranks, compare_ranks, &t);
}
