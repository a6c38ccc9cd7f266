#include "tests/examples/sample.h"

#include "tests/support/testing.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/stat.h>
#include <zlib.h>

sample *sample_create(uint32_t seed)
{
    rng r = rng_seeded(seed);
    sample *s = calloc(1, sizeof *s);
    if (s == NULL)
        abort();

    s->images.magic = htonl(0x803);
    s->labels.magic = htonl(0x801);
    s->images.count = s->labels.count = htonl(SAMPLE_COUNT);
    s->images.rows = s->images.columns = htonl(SIDE);
    s->images_size = 4 * sizeof(uint32_t) + sizeof s->images.pixels - 1;
    s->labels_size = 2 * sizeof(uint32_t) + sizeof s->labels.classes - 1;
    for (size_t image = 0; image < SAMPLE_COUNT; image++) {
        s->labels.classes[image] = (uint8_t)rng_below(&r, CLASSES);
        for (size_t i = 0; i < PIXELS; i++) {
            const bool in_band = i * CLASSES / PIXELS == s->labels.classes[image];
            s->images.pixels[image * PIXELS + i] =
                (uint8_t)(rng_below(&r, 64) + (in_band ? 192 : 0));
        }
    }
    return s;
}

static void write_file(const char *path, const void *bytes, size_t size, bool gzipped)
{
    gzFile file = gzopen(path, gzipped ? "wb1" : "wbT");

    assert_non_null(file);
    assert_int_equal(gzfwrite(bytes, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
}

void sample_write(const sample *s, const char *folder, const char *part, char separator,
                  bool gzipped)
{
    const char *suffix = gzipped ? ".gz" : "";
    char path[PATH_MAX];

    assert_true(mkdir(folder, 0777) == 0 || errno == EEXIST);
    snprintf(path, sizeof path, "%s/%s-images%cidx3-ubyte%s", folder, part, separator, suffix);
    write_file(path, &s->images, s->images_size, gzipped);
    snprintf(path, sizeof path, "%s/%s-labels%cidx1-ubyte%s", folder, part, separator, suffix);
    write_file(path, &s->labels, s->labels_size, gzipped);
}
