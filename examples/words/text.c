#include "text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    READ_AT_ONCE = 1 << 20
};

static const char *read_bytes(gzFile file, text *raw)
{
    int got = 1;
    int error = Z_OK;

    for (size_t room = 0; got > 0; raw->size += got > 0 ? (size_t)got : 0) {
        if (raw->size + READ_AT_ONCE > room) {
            room = 2 * room + READ_AT_ONCE;
            char *larger = realloc(raw->bytes, room);
            if (larger == NULL)
                return "it does not fit in memory";
            raw->bytes = larger;
        }
        got = gzread(file, raw->bytes + raw->size, READ_AT_ONCE);
    }
    gzerror(file, &error);
    if (error == Z_ERRNO)
        return strerror(errno);
    return error == Z_OK ? NULL : "its gzip data are damaged or cut short";
}

const char *text_read(const char *path, text *read)
{
    gzFile file = gzopen(path, "rb");

    *read = (text){0};
    if (file == NULL)
        return strerror(errno);
    const char *problem = read_bytes(file, read);
    gzclose(file);
    return problem;
}
