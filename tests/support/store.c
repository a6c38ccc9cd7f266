#include "tests/support/store.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

store store_make(void)
{
    store s = {"/tmp/gradweave-store-XXXXXX"};

    if (mkdtemp(s.folder) == NULL)
        abort();
    return s;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void store_remove(const store *s)
{
    nftw(s->folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

static int set(void *context, const char *key, const void *value, size_t bytes)
{
    char path[PATH_MAX], draft[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", ((store *)context)->folder, key);
    snprintf(draft, sizeof draft, "%s/%s.new", ((store *)context)->folder, key);
    FILE *file = fopen(draft, "w");
    if (file == NULL)
        return -1;
    const size_t written = fwrite(value, 1, bytes, file);
    return fclose(file) == 0 && written == bytes ? rename(draft, path) : -1;
}

static int get(void *context, const char *key, void *value, size_t bytes)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%s/%s", ((store *)context)->folder, key);
    FILE *file = fopen(path, "r");
    if (file == NULL)
        return 0;
    const int found = fstat(fileno(file), &status) == 0 && (size_t)status.st_size == bytes &&
                      fread(value, 1, bytes, file) == bytes;
    fclose(file);
    return found;
}

gw_rendezvous rendezvous_at(store *s, int rank, int size)
{
    return (gw_rendezvous){rank, size, set, get, s};
}
