/* Feeds a fuzz target seeded mutations of sample files, where there is no libFuzzer. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/testing.h"

#include <stdio.h>

enum {
    CAPACITY = 1 << 15,
    LONGEST_PIECE = 24
};

typedef struct input {
    size_t size;
    uint8_t at[CAPACITY + LONGEST_PIECE];
} input;

static void insert(input *in, size_t at, const void *piece, size_t size)
{
    if (in->size + size > CAPACITY)
        return;
    memmove(in->at + at + size, in->at + at, in->size - at);
    memcpy(in->at + at, piece, size);
    in->size += size;
}

static void mutate(input *in, const input *sample, rng *r)
{
    static const char *const numbers[] = {"0",   "-",  "1e308", "4294967296", "9223372036854775807",
                                          "nan", ".5", "e-400"};
    const size_t at = rng_below(r, in->size);
    const size_t size = (size_t)fmin((double)(in->size - at), rng_uniform(r) * LONGEST_PIECE);
    const char *number = numbers[rng_below(r, LENGTH(numbers))];
    size_t digit = at;

    while (digit < in->size && (in->at[digit] < '0' || in->at[digit] > '9'))
        digit++;
    switch (rng_below(r, 6)) {
    case 0:
        in->at[at] ^= (uint8_t)(1 << rng_below(r, 8));
        break;
    case 1:
        in->at[digit] = (uint8_t)('0' + rng_below(r, 10));
        break;
    case 2:
        insert(in, digit, number, strlen(number));
        break;
    case 3:
        insert(in, at, sample->at + rng_below(r, sample->size), size);
        break;
    case 4:
        in->size -= size;
        memmove(in->at + at, in->at + at + size, in->size - at);
        break;
    default:
        in->size = at;
    }
}

int main(int argc, char **argv)
{
    static input sample, in;
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    rng r = rng_seeded(1);

    if (file == NULL) {
        fprintf(stderr, "usage: %s RUNS SAMPLE\n", argv[0]);
        return EXIT_FAILURE;
    }
    sample.size = fread(sample.at, 1, CAPACITY, file);
    fclose(file);

    for (long run = strtol(argv[1], NULL, 10); run > 0; run--) {
        in = sample;
        for (size_t changes = 1 + rng_below(&r, 3); changes > 0; changes--)
            mutate(&in, &sample, &r);
        /* Of the exact size, so that a sanitizer sees a read past the end. */
        uint8_t *exact = malloc(in.size + (in.size == 0));
        if (exact == NULL)
            return EXIT_FAILURE;
        LLVMFuzzerTestOneInput(memcpy(exact, in.at, in.size), in.size);
        free(exact);
    }
    printf("%zu accepted, %zu refused\n", fuzz_accepted, fuzz_refused);
    return fuzz_accepted > 0 && fuzz_refused > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
