/*
 * A checkpoint is two files: the trainer's own, and the sync's, with residuals and steps in flight.
 * With local steps the sync's also has every rank's weights, and a third has their velocities.
 *
 * The others take turns under two names. The trainer's is replaced last and says which of them
 * belong to it, so a job that is killed at any moment leaves a set that match.
 */
#include "record.h"
#include "trainer.h"

#include <gradweave/collectives.h>

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VERSION 1

enum {
    PIECES = 6
};

static void list_state(trainer *t, uint32_t *version, piece state[PIECES])
{
    const piece pieces[PIECES] = {{version, sizeof *version},
                                  {&t->done, sizeof t->done},
                                  {t->net->weights, sizeof(parameters)},
                                  {t->net->velocity, sizeof(parameters)},
                                  {t->deck, shuffle_size(t->training_set.images.count)},
                                  {NULL}};
    memcpy(state, pieces, sizeof pieces);
}

static const char *own_file(const trainer *t, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/trainer.state", t->settings.checkpoint);
    return path;
}

static const char *sync_file(const trainer *t, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/sync-%d.safetensors", t->settings.checkpoint, t->done.saves % 2);
    return path;
}

static const char *velocities_file(const trainer *t, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/velocities-%d.state", t->settings.checkpoint, t->done.saves % 2);
    return path;
}

/* Rank 0 gets room for all ranks' velocities. Free its `data` in any case. */
static bool make_room(const trainer *t, piece *all, problem *why)
{
    all->size = t->ranks * sizeof(parameters);
    all->data = t->rank == 0 ? malloc(all->size) : NULL;
    return all_succeeded(t->rank != 0 || all->data != NULL || FAIL(why, "memory ran out"), why);
}

static bool save_velocities(const trainer *t, problem *why)
{
    char path[PATH_MAX];
    piece all[2] = {0};
    bool ok = make_room(t, all, why);

    if (ok)
        MPI_Gather(t->net->velocity, PARAMETERS, MPI_FLOAT, all->data, PARAMETERS, MPI_FLOAT, 0,
                   MPI_COMM_WORLD);
    ok = ok && all_succeeded(t->rank != 0 || record_write(velocities_file(t, path), all, why), why);
    free(all->data);
    return ok;
}

/* On another number of ranks, all keep the velocity of rank 0, from the trainer's own file. */
static bool load_velocities(const trainer *t, problem *why)
{
    char path[PATH_MAX];
    piece all[2] = {0};
    struct stat facts;
    int regrouped = t->rank == 0 && stat(velocities_file(t, path), &facts) == 0 &&
                    facts.st_size / (off_t)sizeof(parameters) != t->ranks;

    MPI_Bcast(&regrouped, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (regrouped)
        return true;
    const bool ok =
        make_room(t, all, why) && all_succeeded(t->rank != 0 || record_read(path, all, why), why);
    if (ok)
        MPI_Scatter(all->data, PARAMETERS, MPI_FLOAT, t->net->velocity, PARAMETERS, MPI_FLOAT, 0,
                    MPI_COMM_WORLD);
    free(all->data);
    return ok;
}

bool checkpoint_save(trainer *t, problem *why)
{
    uint32_t version = VERSION;
    char path[PATH_MAX];
    piece state[PIECES];

    list_state(t, &version, state);
    t->done.saves++;
    return succeeded(gw_sync_save(t->sync, sync_file(t, path)), why) &&
           (!t->local_steps || save_velocities(t, why)) &&
           all_succeeded(t->rank != 0 || record_write(own_file(t, path), state, why), why);
}

/* A folder that cannot take a checkpoint is refused now, not after hours of training. */
static bool read_state(const trainer *t, const piece *state, problem *why)
{
    const char *folder = t->settings.checkpoint;
    char path[PATH_MAX];

    if ((mkdir(folder, 0777) != 0 && errno != EEXIST) || access(folder, W_OK) != 0)
        return FAIL(why, "%s cannot hold a checkpoint: %s", folder, strerror(errno));
    if (access(own_file(t, path), F_OK) != 0 && errno == ENOENT)
        return true;
    return record_read(path, state, why);
}

bool checkpoint_resume(trainer *t, problem *why)
{
    uint32_t version = VERSION;
    char path[PATH_MAX];
    piece state[PIECES];
    uint64_t step;

    list_state(t, &version, state);
    if (!all_succeeded(t->rank != 0 || read_state(t, state, why), why))
        return false;
    for (const piece *p = state; p->data != NULL; p++)
        if (!succeeded(gw_broadcast(t->engine, p->data, p->size, GW_BYTE, 0, NULL), why))
            return false;

    if (version != VERSION)
        return FAIL(why, "%s has version %u, not %d", own_file(t, path), version, VERSION);
    if (t->done.step > t->settings.steps)
        return FAIL(why, "%s is at step %d, beyond --steps", own_file(t, path), t->done.step);
    if (t->done.saves == 0)
        return true;
    if (!succeeded(gw_sync_load(t->sync, sync_file(t, path)), why) ||
        !succeeded(gw_sync_counter(t->sync, GW_SYNC_STEPS, &step), why))
        return false;
    if (step != (uint64_t)t->done.step)
        return FAIL(why, "%s is from another step or run", path);
    return !t->local_steps || load_velocities(t, why);
}
