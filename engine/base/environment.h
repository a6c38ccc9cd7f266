/* Passing changes to the process's surroundings, for libraries that read nothing else. */
#ifndef GW_BASE_ENVIRONMENT_H
#define GW_BASE_ENVIRONMENT_H

#include "base/error.h"

#include <stdbool.h>

enum {
    GW_PATH_SIZE = 200 /* StarPU's own paths hold 256 */
};

/*
 * Until it is uncovered, the environment has `settings`, each "NAME=value", and lacks their other
 * values and the entries that `hides` picks, if it is not NULL. False if memory runs out.
 *
 * Other threads may be inside getenv(), where setenv() could free what they read. So this assigns
 * to `environ`, as POSIX allows, and never edits the real environment. For the same reason
 * `settings` must have static storage.
 */
bool gw_environment_cover(char *const *settings, size_t count, bool (*hides)(const char *entry));
void gw_environment_uncover(void);

/* A new, empty folder in the first place that takes one. */
gw_status gw_private_folder_make(char path[GW_PATH_SIZE]);
void gw_private_folder_remove(const char *path);

#endif
