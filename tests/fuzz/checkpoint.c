/* Any file is refused with no change, or gives a sync that can go on. One rank, real loads. */
#include "base/hash.h"
#include "checkpoint/safetensors.h"
#include "tests/checkpoint/model.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

size_t fuzz_accepted, fuzz_refused;

static model subject;

static void stop(void)
{
    model_close(&subject);
    close_engines(NULL);
    harness_finish(0);
}

static void start(void)
{
    harness_start(1, NULL);
    open_engines(NULL);
    subject = model_open(1, "codec=4bit, block=4, self=on, op=mean, staleness=1", FIXTURE_LONGEST);
    atexit(stop);
}

/* Mends the header's length and the checksums, or hardly an input would get past them. */
static void mend(char *file, size_t size)
{
    static const char end[] = "]}}";
    const char *found = memmem(file, size, end, strlen(end));
    if (found == NULL || found < file + GW_HEADER_PREFIX)
        return;

    size_t header = (size_t)(found - file) + strlen(end);
    while (header < size && file[header] == ' ')
        header++;
    const uint64_t length = header - GW_HEADER_PREFIX;
    memcpy(file, &length, sizeof length);
    gw_header_seal(file, header, gw_hash(0, file + header, size - header));
}

static void load(const char *file, size_t size)
{
    const uint64_t steps = model_counter(&subject, GW_SYNC_STEPS);
    const char *path = in_folder("input");

    remove(path);
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(file, 1, size, stream), size);
    fclose(stream);

    const gw_status status = gw_sync_load(subject.sync, path);
    if (status == GW_OK) {
        fuzz_accepted++;
        model_step(&subject, 1);
    } else {
        fuzz_refused++;
        assert_fails(status, status == GW_ERR_MISMATCH ? status : GW_ERR_FORMAT, path);
        assert_int_equal(model_counter(&subject, GW_SYNC_STEPS), steps);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *file = malloc(size + 1);
    if (file == NULL)
        return 0;

    if (subject.sync == NULL)
        start();
    load(memcpy(file, data, size), size);
    mend(file, size);
    load(file, size);
    free(file);
    return 0;
}
