#include "checkpoint/file.h"

#include "base/array.h"
#include "base/hash.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    /* The other ranks wait while data are flushed, so little is left to pile up. */
    MOST_UNSYNCED = 256 << 20,
    DIGEST_BYTES = 256 << 10,
    SUFFIX_DIGITS = 16
};

struct gw_file {
    int descriptor;
    XXH3_state_t *digest;

    DIR *folder;
    char name[NAME_MAX + 1];
    char temporary[NAME_MAX + 1]; /* empty unless it exists */
    uint64_t unsynced;
};

static gw_status refusal(const char *action)
{
    return gw_fail(GW_ERR_IO, "cannot %s: %s", action, strerror(errno));
}

static gw_status allocate(gw_file **file)
{
    if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
        return gw_fail(GW_ERR_UNSUPPORTED, "checkpoints need a little-endian machine");
    *file = malloc(sizeof **file);
    if (*file == NULL)
        return gw_fail_memory("a file");
    **file = (gw_file){.descriptor = -1, .digest = XXH3_createState()};
    return XXH3_64bits_reset((*file)->digest) == XXH_OK ? GW_OK : gw_fail_memory("a file");
}

static gw_status check_regular(const struct stat *facts)
{
    if (S_ISREG(facts->st_mode))
        return GW_OK;
    return gw_fail(GW_ERR_IO, "the path names %s, not a file",
                   S_ISDIR(facts->st_mode) ? "a folder" : "a device, pipe or socket");
}

gw_status gw_file_open(const char *path, gw_file **file, uint64_t *bytes)
{
    struct stat facts;

    GW_TRY(allocate(file));

    /* Opening a pipe would otherwise wait for a writer. */
    (*file)->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if ((*file)->descriptor < 0 || fstat((*file)->descriptor, &facts) != 0)
        return refusal("open the file");
    *bytes = (uint64_t)facts.st_size;
    return check_regular(&facts);
}

/* A link is followed, as a plain write would follow it. */
static gw_status open_folder(gw_file *file, const char *path)
{
    char resolved[PATH_MAX];

    if (realpath(path, resolved) == NULL &&
        snprintf(resolved, sizeof resolved, "%s", path) >= PATH_MAX)
        return gw_fail(GW_ERR_IO, "the path is too long");
    const char *slash = strrchr(resolved, '/');
    const int length =
        snprintf(file->name, sizeof file->name, "%s", slash != NULL ? slash + 1 : resolved);
    if (length == 0 || length > NAME_MAX)
        return gw_fail(GW_ERR_IO, "the file's name is %s", length == 0 ? "empty" : "too long");
    file->folder = opendir(dirname(resolved));
    return file->folder != NULL ? GW_OK : refusal("open the file's folder");
}

/* Removes what killed saves left. One that is still going on holds a lock. */
static void remove_abandoned(DIR *folder, const char *stem)
{
    const size_t length = strlen(stem);

    for (const struct dirent *e; (e = readdir(folder)) != NULL;) {
        if (strncmp(e->d_name, stem, length) != 0 || strlen(e->d_name) != length + SUFFIX_DIGITS)
            continue;
        const int other =
            openat(dirfd(folder), e->d_name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (other < 0)
            continue;
        if (flock(other, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(folder), e->d_name, 0);
        close(other);
    }
}

/* Not mkstemp(), whose files ignore the umask. */
static gw_status open_temporary(gw_file *file, mode_t mode)
{
    char stem[NAME_MAX + 1 - SUFFIX_DIGITS];
    struct timespec now;

    snprintf(stem, sizeof stem, ".%.200s.partial-", file->name);
    remove_abandoned(file->folder, stem);
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(file->temporary, sizeof file->temporary, "%s%016" PRIx64, stem,
             gw_hash((uint64_t)getpid(), &now, sizeof now));
    file->descriptor =
        openat(dirfd(file->folder), file->temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file->descriptor < 0) {
        file->temporary[0] = '\0';
        return refusal("create a file in the folder");
    }
    /* Where the file system has no locks, nobody can take this one either. */
    flock(file->descriptor, LOCK_EX | LOCK_NB);
    return GW_OK;
}

gw_status gw_file_create(const char *path, uint64_t bytes, gw_file **file)
{
    struct stat earlier;
    struct rlimit limit;
    const bool replaces = stat(path, &earlier) == 0;
    const mode_t mode = replaces ? earlier.st_mode & 0777 : 0666;

    /* Passing this limit would raise a signal that ends the process. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return gw_fail(GW_ERR_IO, "the file's %" PRIu64 " bytes pass the limit of `ulimit -f`",
                       bytes);
    GW_TRY(replaces ? check_regular(&earlier) : GW_OK);
    GW_TRY(allocate(file));
    GW_TRY(open_folder(*file, path));
    GW_TRY(open_temporary(*file, mode));
    if (replaces)
        fchmod((*file)->descriptor, mode); /* Only undoes the umask, so it may fail. */
    return ftruncate((*file)->descriptor, (off_t)bytes) == 0 ? GW_OK : refusal("write the file");
}

gw_status gw_file_read(gw_file *file, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return gw_fail(GW_ERR_FORMAT, "the file was truncated while it was being read");
        if (got < 0 && errno != EINTR)
            return refusal("read the file");
        done += (size_t)GW_MAX(got, 0);
    }
    return GW_OK;
}

static gw_status flush(gw_file *file)
{
    file->unsynced = 0;
    return fsync(file->descriptor) == 0 ? GW_OK : refusal("flush the file to storage");
}

gw_status gw_file_write(gw_file *file, uint64_t offset, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t put = pwrite(file->descriptor, (const char *)data + done, bytes - done,
                                   (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return refusal("write the file");
        done += (size_t)GW_MAX(put, 0);
    }
    file->unsynced += bytes;
    return file->unsynced > MOST_UNSYNCED ? flush(file) : GW_OK;
}

gw_status gw_file_digest(gw_file *file, uint64_t offset, uint64_t bytes)
{
    char *piece = malloc(DIGEST_BYTES);
    gw_status status = piece != NULL ? GW_OK : gw_fail_memory("a checksum");

    for (uint64_t done = 0; status == GW_OK && done < bytes; done += DIGEST_BYTES) {
        const size_t length = GW_MIN(bytes - done, DIGEST_BYTES);
        status = gw_file_read(file, offset + done, piece, length);
        if (status == GW_OK)
            XXH3_64bits_update(file->digest, piece, length);
    }
    free(piece);
    return status;
}

uint64_t gw_file_checksum(const gw_file *file)
{
    return XXH3_64bits_digest(file->digest);
}

gw_status gw_file_commit(gw_file *file)
{
    const int folder = dirfd(file->folder);

    GW_TRY(flush(file));

    if (renameat(folder, file->temporary, folder, file->name) != 0)
        return refusal("put the file in place");
    file->temporary[0] = '\0';
    /* Some file systems cannot flush a folder. */
    if (fsync(folder) != 0 && errno != EINVAL)
        return refusal("flush the folder, though the new file is whole and in place");
    return GW_OK;
}

void gw_file_close(gw_file *file)
{
    if (file == NULL)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary[0] != '\0')
        unlinkat(dirfd(file->folder), file->temporary, 0);
    if (file->folder != NULL)
        closedir(file->folder);
    XXH3_freeState(file->digest);
    free(file);
}
