#include "tests/checkpoint/model.h"

#include "base/hash.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>

enum {
    MOST_RANKS = 8
};

static gw_engine *engines[MOST_RANKS + 1];
static char folder[] = "checkpoints-XXXXXX";

int open_engines(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= world_size; ranks++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, world_rank < ranks ? 0 : MPI_UNDEFINED, 0, &comm);
        if (comm == MPI_COMM_NULL)
            continue;
        assert_ok(gw_engine_create(comm, ranks == 4 ? "hosts=2" : NULL, &engines[ranks]));
        MPI_Comm_free(&comm);
    }
    if (world_rank == 0)
        assert_non_null(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
    return 0;
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int close_engines(void **state)
{
    (void)state;
    for (int ranks = world_size; ranks > world_rank; ranks--)
        assert_ok(gw_engine_destroy(engines[ranks]));
    return world_rank == 0 ? nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS) : 0;
}

gw_engine *engine_of(int ranks)
{
    return engines[ranks];
}

const char *in_folder(const char *name)
{
    static char path[1024];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

int files_in(const char *path)
{
    DIR *listing = opendir(path);
    int count = 0;

    assert_non_null(listing);
    for (const struct dirent *e; listing != NULL && (e = readdir(listing)) != NULL;)
        count += strcmp(e->d_name, ".") != 0 && strcmp(e->d_name, "..") != 0;
    if (listing != NULL)
        closedir(listing);
    return count;
}

static size_t size_of(const tensor *t)
{
    return t->type == GW_F64 ? sizeof(double) : sizeof(float);
}

static double value_at(const tensor *t, const void *values, size_t i)
{
    return t->type == GW_F64 ? ((const double *)values)[i] : ((const float *)values)[i];
}

model model_open(int ranks, const char *options, size_t longest)
{
    model m = {.rank = world_rank,
               .ranks = ranks,
               .mean = strstr(options, "op=mean") != NULL,
               .tensors = {{"layer.0/weight", longest, GW_F32},
                           {"", 7, GW_F32},
                           {"\xff\n\"%41\\ \"header_xxh3\":\"", 33, GW_F64},
                           {"__metadata__", 0, GW_F32},
                           {"bias", 70, GW_F32}}};

    if (world_rank < ranks)
        assert_ok(gw_sync_create(engines[ranks], options, &m.sync));
    for (tensor *t = m.tensors; t < m.tensors + TENSORS; t++) {
        t->data = calloc(t->count + 1, size_of(t));
        t->owed = calloc(t->count + 1, sizeof *t->owed);
        if (m.sync != NULL)
            assert_ok(gw_sync_add(m.sync, t->name, t->data, t->count, t->type, NULL, NULL));
    }
    if (m.sync != NULL)
        assert_ok(gw_sync_commit(m.sync));
    return m;
}

void model_close(model *m)
{
    if (m->sync != NULL)
        assert_ok(gw_sync_drain(m->sync));
    assert_ok(gw_sync_destroy(m->sync));
    for (tensor *t = m->tensors; t < m->tensors + TENSORS; t++) {
        free(t->data);
        free(t->owed);
    }
}

uint64_t model_counter(const model *m, gw_sync_stat counter)
{
    uint64_t value = 0;
    assert_ok(gw_sync_counter(m->sync, counter, &value));
    return value;
}

static void take_delivery(model *m)
{
    uint64_t first, count;

    assert_ok(gw_sync_delivered(m->sync, &first, &count));
    for (uint64_t step = first; step < first + count; step++) {
        gw_step_info info;
        assert_ok(gw_sync_step_info(m->sync, step, &info));
        const double facts[] = {(double)step, info.weight, info.nonfinite};
        m->digest = gw_hash(m->digest, facts, sizeof facts);
    }
    for (tensor *t = m->tensors; t < m->tensors + TENSORS; t++) {
        m->digest = gw_hash(m->digest, t->data, t->count * size_of(t));
        for (size_t i = 0; i < t->count; i++)
            t->owed[i] -= value_at(t, t->data, i);
    }
}

/* Multiples of 1/64 in [-1, 1), which every type holds and sums exactly. */
static void draw(model *m, tensor *t, int rank, uint32_t seed, double factor)
{
    rng r = rng_seeded(seed);

    for (size_t i = 0; i < t->count; i++) {
        const double value = factor * ((double)rng_below(&r, 128) - 64) / 64;
        if (isfinite(factor))
            t->owed[i] += m->mean ? value / m->ranks : value;
        if (rank == m->rank && t->type == GW_F64)
            ((double *)t->data)[i] = value;
        else if (rank == m->rank)
            ((float *)t->data)[i] = (float)value;
    }
}

void model_step(model *m, double factor)
{
    if (m->sync == NULL)
        return;
    const uint32_t step = (uint32_t)model_counter(m, GW_SYNC_STEPS);

    for (int t = 0; t < TENSORS; t++) {
        for (int rank = 0; rank < m->ranks; rank++)
            draw(m, &m->tensors[t], rank, (step * TENSORS + t) * MOST_RANKS + rank, factor);
        assert_ok(gw_sync_ready(m->sync, t));
    }
    assert_ok(gw_sync_wait(m->sync));
    take_delivery(m);
}

void model_steps(model *m, int steps)
{
    for (int i = 0; i < steps; i++)
        model_step(m, 1);
}

void model_drain(model *m)
{
    if (m->sync == NULL)
        return;
    assert_ok(gw_sync_drain(m->sync));
    take_delivery(m);
}

uint64_t model_digest_of_more(model *m, int steps)
{
    m->digest = 0;
    model_steps(m, steps);
    model_drain(m);
    return m->digest;
}

void model_inherit(model *to, const model *from)
{
    meet(MPI_COMM_WORLD);
    for (int t = 0; t < TENSORS; t++) {
        const size_t count = to->tensors[t].count;
        memcpy(to->tensors[t].owed, from->tensors[t].owed, count * sizeof(double));
        assert_ok(gw_broadcast(engines[world_size], to->tensors[t].owed, count, GW_F64, 0, NULL));
    }
}

/* Unlike fmax(), this lets a NaN through. */
static double worse(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

double model_owed(const model *m)
{
    double most = 0;
    for (const tensor *t = m->tensors; t < m->tensors + TENSORS; t++)
        for (size_t i = 0; i < t->count; i++)
            most = worse(most, fabs(t->owed[i]));
    return most;
}

double model_unaccounted(const model *m)
{
    double most = 0;

    for (const tensor *t = m->tensors; t < m->tensors + TENSORS; t++) {
        void *residual = calloc(t->count + 1, sizeof(double));
        assert_ok(gw_sync_residual_get(m->sync, t->name, residual, t->count));
        for (size_t i = 0; i < t->count; i++)
            most = worse(most, fabs(t->owed[i] - value_at(t, residual, i)));
        free(residual);
    }
    return most;
}
