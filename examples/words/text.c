#include "text.h"

#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <zlib.h>

enum {
    READ_AT_ONCE = 1 << 20,
    SAMPLE_BYTES = 4096
};

static const char NO_MEMORY[] = "it does not fit in memory";

static const char *read_bytes(gzFile file, text *raw)
{
    int got = 1;
    int error = Z_OK;

    for (size_t room = 0; got > 0; raw->size += got > 0 ? (size_t)got : 0) {
        if (raw->size + READ_AT_ONCE > room) {
            room = 2 * room + READ_AT_ONCE;
            char *larger = realloc(raw->bytes, room);
            if (larger == NULL)
                return NO_MEMORY;
            raw->bytes = larger;
        }
        got = gzread(file, raw->bytes + raw->size, READ_AT_ONCE);
    }
    gzerror(file, &error);
    if (error == Z_ERRNO)
        return strerror(errno);
    return error == Z_OK ? NULL : "its gzip data are damaged or cut short";
}

static bool starts_with(const text *t, const char *mark, size_t size)
{
    return t->size >= size && memcmp(t->bytes, mark, size) == 0;
}

/* NULL for an encoding of single bytes. Without a mark, the zero halves of blanks show UTF-16. */
static const char *wide_encoding(const text *t)
{
    const size_t sample = t->size < SAMPLE_BYTES ? t->size : SAMPLE_BYTES;
    size_t zeros[2] = {0, 0};

    if (starts_with(t, "\xff\xfe\0\0", 4) || starts_with(t, "\0\0\xfe\xff", 4))
        return "UTF-32";
    if (starts_with(t, "\xff\xfe", 2) || starts_with(t, "\xfe\xff", 2))
        return "UTF-16";
    for (size_t i = 0; i < sample; i++)
        zeros[i % 2] += t->bytes[i] == '\0';
    if (zeros[1] > sample / 64 + 8 * zeros[0])
        return "UTF-16LE";
    return zeros[0] > sample / 64 + 8 * zeros[1] ? "UTF-16BE" : NULL;
}

/* How many bytes from `at` on are valid UTF-8. */
static size_t valid_run(const char *at, size_t size)
{
    size_t run = 0;
    utf8proc_int32_t point;

    for (utf8proc_ssize_t length = 1; run < size && length > 0; run += length > 0 ? length : 0)
        length = (unsigned char)at[run] < 0x80
                     ? 1
                     : utf8proc_iterate((const utf8proc_uint8_t *)at + run,
                                        (utf8proc_ssize_t)(size - run), &point);
    return run;
}

/* Joined files mix encodings, so only a byte that is not UTF-8 is taken as Windows-1252. */
static void convert_bytes(iconv_t from_1252, const text *raw, text *out)
{
    for (size_t at = 0; at < raw->size; at++) {
        const size_t run = valid_run(raw->bytes + at, raw->size - at);
        memcpy(out->bytes + out->size, raw->bytes + at, run);
        out->size += run;
        at += run;

        char *from = raw->bytes + at, *to = out->bytes + out->size;
        size_t left = at < raw->size, room = 3;
        iconv(from_1252, &from, &left, &to, &room);
        out->size = (size_t)(to - out->bytes);
    }
}

static const char *convert(const text *raw, text *out)
{
    const char *wide = wide_encoding(raw);
    const char *problem = NULL;
    char *from = raw->bytes;
    size_t left = raw->size, room = 3 * raw->size + 1;
    char *to = out->bytes = calloc(room, 1);
    if (to == NULL)
        return NO_MEMORY;

    iconv_t converter = iconv_open("UTF-8", wide != NULL ? wide : "WINDOWS-1252");
    if (converter == (iconv_t)-1)
        return "iconv lacks its encoding";
    if (wide == NULL)
        convert_bytes(converter, raw, out);
    else if (iconv(converter, &from, &left, &to, &room) != (size_t)-1 || errno == EINVAL)
        out->size = (size_t)(to - out->bytes);
    else
        problem = "it starts as UTF-16 or UTF-32, but does not go on so";
    iconv_close(converter);
    return problem;
}

static bool is_binary(const text *t)
{
    size_t controls = 0;
    for (size_t i = 0; i < t->size; i++)
        controls += (unsigned char)t->bytes[i] < '\b';
    return controls > 4 + t->size / 100 || starts_with(t, "%PDF-", 5);
}

const char *text_read(const char *path, text *read)
{
    text raw = {0};
    gzFile file = gzopen(path, "rb");

    *read = (text){0};
    if (file == NULL)
        return strerror(errno);
    const char *problem = read_bytes(file, &raw);
    gzclose(file);
    if (problem == NULL)
        problem = convert(&raw, read);
    free(raw.bytes);
    if (problem == NULL && is_binary(read))
        return "it is not plain text; save or unpack it as such";
    return problem;
}
