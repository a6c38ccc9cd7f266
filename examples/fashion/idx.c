#include "idx.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define MAGIC_OF_BYTES 0x800U
#define FIRST_READ ((size_t)1 << 20)

/* zlib's own sentence starts with the path. */
static bool is_sound(gzFile file, problem *why)
{
    int code;
    const char *text = gzerror(file, &code);

    if (code == Z_OK)
        return true;
    return FAIL(why, "%s; the file is %s", text, code == Z_BUF_ERROR ? "truncated" : "unreadable");
}

static bool read_exactly(gzFile file, const char *path, void *data, size_t size, problem *why)
{
    if (gzfread(data, 1, size, file) == size)
        return true;
    return is_sound(file, why) && FAIL(why, "%s is truncated", path);
}

static bool read_header(gzFile file, const char *path, uint32_t side, size_t *count, problem *why)
{
    const uint32_t dimensions = side == 1 ? 1 : 3;
    uint32_t magic;
    uint32_t sizes[3];

    if (!read_exactly(file, path, &magic, sizeof magic, why))
        return false;
    if (ntohl(magic) != MAGIC_OF_BYTES + dimensions)
        return FAIL(why, "%s is not an IDX file of %s: it starts with 0x%08x, not 0x%08x", path,
                    side == 1 ? "labels" : "images", ntohl(magic), MAGIC_OF_BYTES + dimensions);
    if (!read_exactly(file, path, sizes, dimensions * sizeof sizes[0], why))
        return false;
    if (side != 1 && (ntohl(sizes[1]) != side || ntohl(sizes[2]) != side))
        return FAIL(why, "%s has images of %u by %u pixels, not %u by %u", path, ntohl(sizes[1]),
                    ntohl(sizes[2]), side, side);
    *count = ntohl(sizes[0]);
    return *count > 0 || FAIL(why, "%s has no items", path);
}

/*
 * Memory grows with what the file holds, since a damaged header may promise terabytes. The last
 * read asks for a byte too many, which makes zlib go on to its checksum.
 */
static bool read_body(gzFile file, const char *path, size_t size, uint8_t **bytes, problem *why)
{
    size_t done = 0;

    for (size_t goal = 0; done == goal && done <= size;) {
        goal = 2 * goal + FIRST_READ < size ? 2 * goal + FIRST_READ : size + 1;
        uint8_t *grown = realloc(*bytes, goal);
        if (grown == NULL)
            return FAIL(why, "%s does not fit in memory", path);
        *bytes = grown;
        done += gzfread(grown + done, 1, goal - done, file);
    }
    if (done > size)
        return FAIL(why, "%s is longer than its header says", path);
    return is_sound(file, why) && (done == size || FAIL(why, "%s is truncated", path));
}

bool idx_read(const char *path, uint32_t side, idx_array *array, problem *why)
{
    *array = (idx_array){0};
    gzFile file = gzopen(path, "rb");
    if (file == NULL)
        return FAIL(why, "%s cannot be opened: %s", path, strerror(errno));

    const bool ok = read_header(file, path, side, &array->count, why) &&
                    read_body(file, path, array->count * side * side, &array->bytes, why);
    gzclose(file);
    return ok;
}
