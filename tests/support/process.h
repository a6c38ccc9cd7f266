/* What Linux shows of this process. */
#ifndef GW_TESTS_SUPPORT_PROCESS_H
#define GW_TESTS_SUPPORT_PROCESS_H

#include "tests/support/tensors.h"

#include <glob.h>
#include <stdio.h>

static inline size_t count_paths(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, GLOB_PERIOD, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static inline size_t count_threads(void)
{
    return count_paths("/proc/self/task/[0-9]*");
}

/* A field of /proc/self/status, such as "VmRSS:", in bytes. */
static inline double status_bytes(const char *field)
{
    FILE *file = fopen("/proc/self/status", "re");
    char line[256];
    double kibibytes = -1;

    if (file == NULL)
        abort();
    while (fgets(line, sizeof line, file) != NULL)
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtod(line + strlen(field), NULL);
    fclose(file);
    assert_true(kibibytes >= 0);
    return 1024 * kibibytes;
}

/* Makes an engine, gives all its threads work, and returns it. */
static inline gw_engine *used_engine(const char *options)
{
    gw_engine *engine = world_engine(options);
    const tensor t = tensor_make(GW_F32, 1 << 20);

    tensor_fill(t, 1);
    assert_ok(reduce(engine, "large", t, t, "codec=1bit"));
    assert_all_equal(t, world_size);
    free(t.data);
    return engine;
}

#endif
