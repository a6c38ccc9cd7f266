/* The word vectors' reader finds the same words however a text was saved. */
#include "examples/words/corpus.h"
#include "tests/support/testing.h"

#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

static const char plain[] = "The caf\u00e9\u2019s first door,\nthe first CAF\u00c9";
static const char *const words[] = {"the",  "caf\u00e9", "s",     "first",
                                    "door", "the",       "first", "caf\u00e9"};

/* `mode` is gzopen()'s; `cut` bytes are taken off the file's end. */
static const char *read_saved(const char *bytes, size_t size, const char *mode, long cut, corpus *c)
{
    char path[] = "/tmp/gradweave-words-XXXXXX";
    const int descriptor = mkstemp(path);
    gzFile file = gzopen(path, mode);

    assert_true(descriptor >= 0 && file != NULL);
    assert_int_equal(gzwrite(file, bytes, (unsigned)size), size);
    assert_int_equal(gzclose(file), Z_OK);
    assert_int_equal(ftruncate(descriptor, lseek(descriptor, 0, SEEK_END) - cut), 0);
    const char *problem = corpus_read(path, c);
    close(descriptor);
    unlink(path);
    return problem;
}

static void assert_words(const char *bytes, size_t size, const char *mode)
{
    corpus c;

    assert_null(read_saved(bytes, size, mode, 0, &c));
    assert_int_equal(c.length, LENGTH(words));
    for (size_t i = 0; i < c.length; i++)
        assert_string_equal(corpus_word(&c, c.keys[i])->spelling, words[i]);
    assert_int_equal(corpus_find(&c, "Caf\u00c9")->count, 2);
    assert_int_equal(corpus_find(&c, "window")->count, 0);
    corpus_free(&c);
}

static void a_gzipped_text_gives_the_same_words(void **state)
{
    (void)state;
    assert_words(plain, strlen(plain), "wT");
    assert_words(plain, strlen(plain), "w");
}

static void so_does_every_spelling(void **state)
{
    const char *const texts[] = {
        "\ufeffthe cafe\u0301's \ufb01rst do\u00ador\r\nthe\u00a0first\u200bcaf\u00e9\r\n\x1a",
        "the caf\u00e9 s first \x1b[1;31mdoor\x1b[0m the first caf\u00e9",
    };
    (void)state;
    for (size_t i = 0; i < LENGTH(texts); i++)
        assert_words(texts[i], strlen(texts[i]), "wT");
}

static void assert_problem(const char *problem, const char *part, corpus *c)
{
    assert_true(problem != NULL && strstr(problem, part) != NULL);
    corpus_free(c);
}

static void what_is_no_text_is_refused(void **state)
{
    const char archive[] = "PK\3\4\0\0\0\1\2\0\0words and more words";
    corpus c;

    (void)state;
    assert_problem(read_saved("", 0, "wT", 0, &c), "fewer than two", &c);
    assert_problem(read_saved("1 2 so So", 9, "wT", 0, &c), "fewer than two", &c);
    assert_problem(read_saved(archive, sizeof archive, "wT", 0, &c), "not UTF-8", &c);
    assert_problem(read_saved("the caf\xe9", 8, "wT", 0, &c), "not UTF-8", &c);
    assert_problem(read_saved("a\0 \0b\0", 6, "wT", 0, &c), "not UTF-8", &c);
    assert_problem(read_saved(plain, strlen(plain), "w", 12, &c), "cut short", &c);
    assert_problem(corpus_read(SOURCE_DIR, &c), "directory", &c);
    assert_problem(corpus_read(SOURCE_DIR "/no such file", &c), "No such file", &c);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gzipped_text_gives_the_same_words),
        cmocka_unit_test(so_does_every_spelling),
        cmocka_unit_test(what_is_no_text_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
