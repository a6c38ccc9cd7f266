#include "runtime/environment.h"

#include "base/array.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void set(const char *name, const char *value)
{
    if (value != NULL)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

void gw_settings_apply(gw_setting *settings, size_t count)
{
    for (gw_setting *setting = settings; setting < settings + count; setting++) {
        const char *previous = getenv(setting->name);
        setting->previous = previous != NULL ? strdup(previous) : NULL;
        set(setting->name, setting->value);
    }
}

void gw_settings_undo(gw_setting *settings, size_t count)
{
    for (gw_setting *setting = settings; setting < settings + count; setting++) {
        set(setting->name, setting->previous);
        free(setting->previous);
    }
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
