#include "dataset.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Copies in the wild have a dash or a dot before "idx". */
static bool find_file(char path[PATH_MAX], const char *folder, const char *part, const char *kind,
                      const char *format, problem *why)
{
    struct stat status;

    for (int spelling = 0; spelling < 4; spelling++) {
        const int length = snprintf(path, PATH_MAX, "%s/%s-%s%c%s%s", folder, part, kind,
                                    spelling % 2 ? '.' : '-', format, spelling / 2 ? ".gz" : "");
        if (length < PATH_MAX && stat(path, &status) == 0 && S_ISREG(status.st_mode))
            return true;
    }
    return FAIL(why, "%s has no file %s-%s-%s or %s-%s.%s, with or without .gz", folder, part, kind,
                format, part, kind, format);
}

bool dataset_load(const char *folder, const char *part, dataset *set, problem *why)
{
    char path[PATH_MAX];

    *set = (dataset){0};
    if (!find_file(path, folder, part, "images", "idx3-ubyte", why) ||
        !idx_read(path, SIDE, &set->images, why) ||
        !find_file(path, folder, part, "labels", "idx1-ubyte", why) ||
        !idx_read(path, 1, &set->labels, why))
        return false;

    if (set->labels.count != set->images.count)
        return FAIL(why, "%s has %zu labels for %zu images", path, set->labels.count,
                    set->images.count);
    for (size_t i = 0; i < set->labels.count; i++)
        if (set->labels.bytes[i] >= CLASSES)
            return FAIL(why, "%s has the label %d, but the classes are 0 to %d", path,
                        set->labels.bytes[i], CLASSES - 1);
    return true;
}

void dataset_free(dataset *set)
{
    free(set->images.bytes);
    free(set->labels.bytes);
}
