/* Passing changes to the process's surroundings, for libraries that read nothing else. */
#ifndef GW_RUNTIME_ENVIRONMENT_H
#define GW_RUNTIME_ENVIRONMENT_H

#include "base/error.h"

enum {
    GW_PATH_SIZE = 200 /* StarPU's own paths hold 256 */
};

typedef struct gw_setting {
    const char *name;
    const char *value; /* NULL unsets the variable */
    char *previous;
} gw_setting;

void gw_settings_apply(gw_setting *settings, size_t count);
void gw_settings_undo(gw_setting *settings, size_t count);

/* A new, empty folder in the first place that takes one. */
gw_status gw_private_folder_make(char path[GW_PATH_SIZE]);
void gw_private_folder_remove(const char *path);

#endif
