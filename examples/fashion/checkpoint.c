/*
 * A checkpoint is two files: the trainer's own, and the sync's, with residuals and steps in flight.
 *
 * The sync's files take turns under two names. The trainer's is replaced last and says which of
 * them belongs to it, so a job that is killed at any moment leaves a pair that match.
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

bool checkpoint_save(trainer *t, problem *why)
{
    uint32_t version = VERSION;
    char path[PATH_MAX];
    piece state[PIECES];

    list_state(t, &version, state);
    t->done.saves++;
    return succeeded(gw_sync_save(t->sync, sync_file(t, path)), why) &&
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
    return step == (uint64_t)t->done.step || FAIL(why, "%s is from another step or run", path);
}
