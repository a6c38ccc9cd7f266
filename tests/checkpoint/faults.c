#include "tests/checkpoint/faults.h"

#include "tests/support/wrap.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

WRAP(ftruncate);
WRAP(pwrite);
WRAP(pread);
WRAP(fsync);
WRAP(renameat);

faults file_faults;

static bool fails(char call)
{
    const size_t length = strlen(file_faults.calls);

    if (length + 1 < sizeof file_faults.calls)
        file_faults.calls[length] = call;
    if (file_faults.countdown == 0 || --file_faults.countdown > 0)
        return false;
    if (file_faults.error == 0) {
        fprintf(stderr, "killed after the calls %s\n", file_faults.calls);
        raise(SIGKILL);
    }
    errno = file_faults.error;
    return true;
}

int wrapped_ftruncate(int file, off_t bytes)
{
    return fails('t') ? -1 : real_ftruncate(file, bytes);
}

/* Both move at most half of a long request, as the system is free to. */
static size_t part_of(size_t bytes)
{
    return bytes > 4096 ? bytes / 2 : bytes;
}

ssize_t wrapped_pwrite(int file, const void *data, size_t bytes, off_t offset)
{
    return fails('w') ? -1 : real_pwrite(file, data, part_of(bytes), offset);
}

ssize_t wrapped_pread(int file, void *data, size_t bytes, off_t offset)
{
    return fails('r') ? -1 : real_pread(file, data, part_of(bytes), offset);
}

int wrapped_fsync(int file)
{
    struct stat facts;
    const bool is_folder = fstat(file, &facts) == 0 && S_ISDIR(facts.st_mode);
    return fails(is_folder ? 'd' : 'f') ? -1 : real_fsync(file);
}

int wrapped_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return fails('m') ? -1 : real_renameat(from_folder, from, to_folder, to);
}
