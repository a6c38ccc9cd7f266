#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

static uint32_t checksum(const piece *pieces)
{
    uLong crc = 0;

    for (const piece *p = pieces; p->data != NULL; p++)
        crc = crc32_z(crc, p->data, p->size);
    return (uint32_t)crc;
}

static bool write_whole(const char *path, const piece *pieces)
{
    const uint32_t crc = checksum(pieces);
    FILE *file = fopen(path, "wb");
    bool ok = true;

    if (file == NULL)
        return false;
    for (const piece *p = pieces; ok && p->data != NULL; p++)
        ok = fwrite(p->data, p->size, 1, file) == 1;
    ok = ok && fwrite(&crc, sizeof crc, 1, file) == 1;
    ok = ok && fflush(file) == 0 && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && ok;
}

/* Makes a rename outlast a power cut. It cuts `path` short. */
static bool sync_folder_of(char *path)
{
    const int folder = open(dirname(path), O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return false;

    const bool ok = fsync(folder) == 0;
    return close(folder) == 0 && ok;
}

bool record_write(const char *path, const piece *pieces, problem *why)
{
    char draft[PATH_MAX + sizeof ".new"];

    snprintf(draft, sizeof draft, "%s.new", path);
    if (write_whole(draft, pieces) && rename(draft, path) == 0 && sync_folder_of(draft))
        return true;
    return FAIL(why, "%s cannot be written: %s", path, strerror(errno));
}

bool record_read(const char *path, const piece *pieces, problem *why)
{
    FILE *file = fopen(path, "rb");
    uint32_t crc;
    bool ok = true;

    if (file == NULL)
        return FAIL(why, "%s cannot be opened: %s", path, strerror(errno));
    for (const piece *p = pieces; ok && p->data != NULL; p++)
        ok = fread(p->data, p->size, 1, file) == 1;
    ok = ok && fread(&crc, sizeof crc, 1, file) == 1 && fgetc(file) == EOF;
    fclose(file);
    if (!ok)
        return FAIL(why, "%s has the wrong size: it is cut short, or is for other data", path);
    return crc == checksum(pieces) || FAIL(why, "%s is damaged: its checksum is wrong", path);
}
