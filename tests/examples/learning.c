/* The trainer's parts that need no MPI. Files go under the working directory. */
#include "examples/fashion/model.h"
#include "examples/fashion/record.h"
#include "examples/fashion/settings.h"
#include "examples/fashion/shuffle.h"
#include "tests/examples/sample.h"
#include "tests/support/testing.h"

#include <arpa/inet.h>
#include <getopt.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_sample(void **state)
{
    *state = sample_create(1);
    return 0;
}

static int free_sample(void **state)
{
    free(*state);
    return 0;
}

static void assert_refused(const char *folder, const char *words)
{
    dataset set;
    problem why = {""};
    const bool loaded = dataset_load(folder, "train", &set, &why);

    dataset_free(&set);
    if (loaded || strstr(why.text, words) == NULL || strstr(why.text, folder) == NULL)
        fail_msg("\"%s\" should name %s and say \"%s\"", why.text, folder, words);
}

static void assert_sample_refused(const sample *s, const char *words)
{
    sample_write(s, "bad-plain", "train", '-', false);
    assert_refused("bad-plain", words);
    sample_write(s, "bad-gzipped", "train", '-', true);
    assert_refused("bad-gzipped", words);
}

static void every_spelling_is_read(void **state)
{
    static const char *const folders[] = {"dash", "dot", "dash-gzipped", "dot-gzipped"};
    const sample *s = *state;

    for (size_t i = 0; i < LENGTH(folders); i++) {
        dataset set;
        problem why;
        sample_write(s, folders[i], "train", i % 2 ? '.' : '-', i >= 2);
        assert_true(dataset_load(folders[i], "train", &set, &why));
        assert_int_equal(set.images.count, SAMPLE_COUNT);
        assert_memory_equal(set.images.bytes, s->images.pixels, sizeof s->images.pixels - 1);
        assert_memory_equal(set.labels.bytes, s->labels.classes, SAMPLE_COUNT);
        dataset_free(&set);
    }
    assert_refused("nowhere", "has no file train-images-idx3-ubyte");
}

static void wrong_lengths_are_refused(void **state)
{
    sample *s = *state;
    const size_t whole = s->images_size;
    const size_t cuts[] = {0, 3, 15, 16, whole - 1};

    for (size_t i = 0; i < LENGTH(cuts); i++) {
        s->images_size = cuts[i];
        assert_sample_refused(s, "is truncated");
    }
    s->images_size = whole + 1;
    assert_sample_refused(s, "longer than its header says");
}

static void wrong_headers_are_refused(void **state)
{
    sample *s = *state;

    s->images.count = UINT32_MAX;
    assert_sample_refused(s, "is truncated");
    s->images.count = 0;
    assert_sample_refused(s, "has no items");
    s->images.columns = htonl(32);
    assert_sample_refused(s, "images of 28 by 32 pixels");
    s->images.magic = s->labels.magic;
    assert_sample_refused(s, "not an IDX file of images");
}

static void wrong_labels_are_refused(void **state)
{
    sample *s = *state;

    s->labels.classes[SAMPLE_COUNT - 1] = CLASSES;
    assert_sample_refused(s, "has the label 10");
    s->labels.count = htonl(SAMPLE_COUNT - 1);
    s->labels_size--;
    assert_sample_refused(s, "1500 labels for 1501 images");
}

/* A gzip file ends with a checksum and a length, of four bytes each. */
static void damaged_archives_are_refused(void **state)
{
    const char *path = "damaged/train-images-idx3-ubyte.gz";
    struct stat status;

    sample_write(*state, "damaged", "train", '-', true);
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(truncate(path, status.st_size - 8), 0);
    assert_refused("damaged", "is truncated");
    assert_int_equal(truncate(path, status.st_size), 0);
    assert_refused("damaged", "incorrect data check");
    assert_int_equal(truncate(path, status.st_size / 2), 0);
    assert_refused("damaged", "is truncated");
}

static void every_epoch_draws_each_index_once(void **state)
{
    (void)state;
    shuffle *deck = shuffle_create(101, random_open(0));
    int seen[101] = {0};
    size_t order[101] = {0};

    for (int epoch = 1; epoch <= 3; epoch++) {
        int unmoved = 0;
        for (size_t i = 0; i < LENGTH(seen); i++) {
            const size_t index = shuffle_draw(deck);
            assert_int_equal(++seen[index], epoch);
            unmoved += order[i] == index;
            order[i] = index;
        }
        assert_in_range(unmoved, 0, 10);
    }
    free(deck);
}

static size_t steepest(const float *gradient, size_t first, size_t end)
{
    size_t best = first;
    for (size_t i = first; i < end; i++)
        best = fabsf(gradient[i]) > fabsf(gradient[best]) ? i : best;
    return best;
}

static void gradient_is_the_slope_of_the_loss(void **state)
{
    const float nudge = 1e-3F;
    sample *s = *state;
    const dataset set = {{SAMPLE_COUNT, s->images.pixels}, {SAMPLE_COUNT, s->labels.classes}};
    random_stream random = random_open(0);
    model *net = model_create(&random);
    size_t picks[BATCH];

    for (size_t i = 0; i < BATCH; i++)
        picks[i] = 3 * i;
    model_forward(net, &set, picks);
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        model_backward(net, layer);
    for (size_t t = 0; t < TENSORS; t++) {
        const size_t i = steepest(net->gradient, tensor_starts[t], tensor_starts[t + 1]);
        const double claimed = net->gradient[i];
        net->weights[i] += nudge;
        const double above = model_forward(net, &set, picks);
        net->weights[i] -= 2 * nudge;
        const double slope = (above - model_forward(net, &set, picks)) / (2 * nudge);
        net->weights[i] += nudge;
        if (!(fabs(slope - claimed) < 0.05 * fabs(slope)))
            fail_msg("tensor %zu: the gradient is %g, the slope %g", t, claimed, slope);
    }
    free(net);
}

static void assert_record_refused(const piece *pieces, const char *words)
{
    problem why = {""};

    if (record_read("record", pieces, &why) || strstr(why.text, words) == NULL)
        fail_msg("\"%s\" should say \"%s\"", why.text, words);
}

static void a_record_is_whole_or_refused(void **state)
{
    (void)state;
    int number = 7;
    char text[] = "seven";
    const piece pieces[] = {{&number, sizeof number}, {text, sizeof text}, {NULL}};
    const off_t size = sizeof number + sizeof text + sizeof(uint32_t);
    problem why;

    assert_true(record_write("record", pieces, &why));
    number = 0;
    text[0] = 0;

    /* A write that fails leaves the earlier record. */
    assert_int_equal(mkdir("record.new", 0777), 0);
    const bool written = record_write("record", pieces, &why);
    assert_int_equal(rmdir("record.new"), 0);
    assert_false(written);
    assert_true(record_read("record", pieces, &why));
    assert_int_equal(number, 7);
    assert_string_equal(text, "seven");

    assert_int_equal(truncate("record", size + 1), 0);
    assert_record_refused(pieces, "wrong size");
    assert_int_equal(truncate("record", size - 5), 0);
    assert_record_refused(pieces, "wrong size");
    assert_int_equal(truncate("record", size), 0);
    assert_record_refused(pieces, "is damaged");
}

/* The momentum that a command line of two words leads to, or -1 if it is refused. */
static float momentum_of(char *first, char *second)
{
    char *words[] = {"train", first, second, NULL};
    settings chosen;
    problem why;

    optind = 0;
    return settings_parse(3, words, &chosen, &why) ? chosen.momentum : -1;
}

static void momentum_is_applied_once(void **state)
{
    (void)state;
    assert_float_equal(momentum_of("codec=1bit", "staleness=1"), 0.9F, 0);
    assert_float_equal(momentum_of("codec=1bit", "Momentum = 0.9"), 0, 0);
    assert_float_equal(momentum_of("momentum=0.9", "momentum=0"), 0.9F, 0);
    assert_float_equal(momentum_of("period=9", "outer_momentum=0.5"), 0.9F, 0);
    assert_float_equal(momentum_of("momentum=0.9", "--momentum=0.5"), 0.5F, 0);
    assert_float_equal(momentum_of("--momentum", "1"), -1, 0);
    assert_float_equal(momentum_of("--momentum", "0,9"), -1, 0);
}

#define WITH_SAMPLE(test) cmocka_unit_test_setup_teardown(test, make_sample, free_sample)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SAMPLE(every_spelling_is_read),
        WITH_SAMPLE(wrong_lengths_are_refused),
        WITH_SAMPLE(wrong_headers_are_refused),
        WITH_SAMPLE(wrong_labels_are_refused),
        WITH_SAMPLE(damaged_archives_are_refused),
        cmocka_unit_test(every_epoch_draws_each_index_once),
        WITH_SAMPLE(gradient_is_the_slope_of_the_loss),
        cmocka_unit_test(a_record_is_whole_or_refused),
        cmocka_unit_test(momentum_is_applied_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
