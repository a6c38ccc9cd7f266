#include "base/environment.h"

#include "base/array.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_NAME = 64,
    SPARE_ENTRIES = 256
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held while the cover is on */

static struct {
    char **real;
    char *const *settings;
    size_t count;
    char **shown; /* ends with NULL; never freed, since a reader may linger in it */
    size_t room;
    GW_ARRAY(char *) as_shown; /* a copy, to tell whether anyone has changed it */
    GW_ARRAY(char *) hidden;
} cover;

static bool is_overridden(const char *entry)
{
    for (size_t i = 0; i < cover.count; i++)
        if (strncmp(entry, cover.settings[i], strcspn(cover.settings[i], "=") + 1) == 0)
            return true;
    return false;
}

static bool show(void)
{
    const size_t count = cover.as_shown.count;

    if (count >= cover.room) {
        cover.shown = gw_zeroed(count + SPARE_ENTRIES, sizeof *cover.shown);
        cover.room = cover.shown != NULL ? count + SPARE_ENTRIES : 0;
    }
    if (cover.shown == NULL)
        return false;
    for (size_t i = 0; i < count; i++)
        cover.shown[i] = cover.as_shown.at[i];
    environ = cover.shown;
    return true;
}

bool gw_environment_cover(char *const *settings, size_t count, bool (*hides)(const char *entry))
{
    bool ok = true;

    pthread_mutex_lock(&lock);
    cover.real = environ;
    cover.settings = settings;
    cover.count = count;
    cover.as_shown.count = cover.hidden.count = 0;
    for (char **entry = environ; ok && entry != NULL && *entry != NULL; entry++)
        ok = (hides != NULL && hides(*entry)) || is_overridden(*entry)
                 ? gw_array_push(&cover.hidden, *entry)
                 : gw_array_push(&cover.as_shown, *entry);
    for (size_t i = 0; ok && i < count; i++)
        ok = gw_array_push(&cover.as_shown, settings[i]);
    ok = ok && gw_array_push(&cover.as_shown, NULL) && show();
    if (!ok)
        pthread_mutex_unlock(&lock);
    return ok;
}

/* Someone has set a variable under the cover, which may also have freed the real list. */
static void uncover_keeping_changes(void)
{
    /* A new name makes the C library move to a list of its own. */
    setenv("GRADWEAVE_UNCOVERING", "", 1);
    unsetenv("GRADWEAVE_UNCOVERING");
    for (size_t i = 0; i < cover.count; i++) {
        char name[LONGEST_NAME];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(cover.settings[i], "="),
                 cover.settings[i]);
        unsetenv(name);
    }
    for (size_t i = 0; i < cover.hidden.count; i++)
        putenv(cover.hidden.at[i]);
}

void gw_environment_uncover(void)
{
    if (environ == cover.shown &&
        memcmp(environ, cover.as_shown.at, cover.as_shown.count * sizeof *environ) == 0)
        environ = cover.real;
    else
        uncover_keeping_changes();
    pthread_mutex_unlock(&lock);
}

gw_status gw_private_folder_make(char path[GW_PATH_SIZE])
{
    const char *const places[] = {getenv("TMPDIR"), "/tmp", "/dev/shm", "/var/tmp", getenv("HOME")};

    for (size_t i = 0; i < GW_LENGTH(places); i++)
        if (places[i] != NULL && places[i][0] != '\0' &&
            snprintf(path, GW_PATH_SIZE, "%s/gradweave-XXXXXX", places[i]) < GW_PATH_SIZE &&
            mkdtemp(path) != NULL)
            return GW_OK;
    return gw_fail(GW_ERR_SYSTEM, "StarPU needs a writable folder to start; set TMPDIR to one");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    remove(path);
    return 0;
}

void gw_private_folder_remove(const char *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
