#include "corpus.h"

#include "text.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Folds case, accents typed in two parts, ligatures and soft hyphens. NULL if that fails. */
static char *spell(const char *letters, size_t size)
{
    char *plain = strndup(letters, size);
    bool ascii = true;

    for (char *at = plain; at != NULL && *at != '\0'; at++) {
        ascii &= (unsigned char)*at < 0x80;
        *at = (char)tolower((unsigned char)*at);
    }
    if (ascii)
        return plain;
    char *folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)plain);
    free(plain);
    return folded;
}

static uint64_t key_of(const char *spelling)
{
    return XXH3_64bits(spelling, strlen(spelling));
}

word *corpus_word(const corpus *c, uint64_t key)
{
    size_t place = key & (c->places - 1);
    while (c->words[place].spelling != NULL && c->words[place].key != key)
        place = (place + 1) & (c->places - 1);
    return &c->words[place];
}

word *corpus_find(const corpus *c, const char *spelling)
{
    char *folded = spell(spelling, strlen(spelling));
    word *found = corpus_word(c, key_of(folded != NULL ? folded : ""));
    free(folded);
    return found;
}

static bool make_room(corpus *c)
{
    if (c->length == c->room) {
        uint64_t *keys = realloc(c->keys, (2 * c->room + 1) * sizeof *keys);
        if (keys == NULL)
            return false;
        c->keys = keys;
        c->room = 2 * c->room + 1;
    }
    if (2 * c->distinct < c->places)
        return true;

    corpus larger = {.places = c->places > 0 ? 2 * c->places : 64};
    if ((larger.words = calloc(larger.places, sizeof *larger.words)) == NULL)
        return false;
    for (size_t i = 0; i < c->places; i++)
        if (c->words[i].spelling != NULL)
            *corpus_word(&larger, c->words[i].key) = c->words[i];
    free(c->words);
    c->words = larger.words;
    c->places = larger.places;
    return true;
}

static bool add(corpus *c, const char *letters, size_t size)
{
    char *spelling = make_room(c) ? spell(letters, size) : NULL;
    if (spelling == NULL)
        return false;

    const uint64_t key = key_of(spelling);
    word *w = corpus_word(c, key);
    if (w->count++ == 0) {
        *w = (word){key, 1, spelling};
        c->distinct++;
    } else {
        free(spelling);
    }
    c->keys[c->length++] = key;
    return true;
}

/* Marks and invisible characters only continue a word, and the zero-width space ends one. */
static bool belongs_to_word(utf8proc_int32_t point, bool begun)
{
    const utf8proc_category_t kind = utf8proc_category(point);

    if (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_LO)
        return true;
    return begun && ((kind >= UTF8PROC_CATEGORY_MN && kind <= UTF8PROC_CATEGORY_ME) ||
                     (kind == UTF8PROC_CATEGORY_CF && point != 0x200b));
}

/* The length of a terminal's colour code at `at`, whose final letter is no word; else 0. */
static size_t colour_code(const text *t, size_t at)
{
    size_t end = at + 2;

    if (end >= t->size || memcmp(t->bytes + at, "\x1b[", 2) != 0)
        return 0;
    while (end < t->size && t->bytes[end] >= '0' && t->bytes[end] <= ';')
        end++;
    return end < t->size && isalpha((unsigned char)t->bytes[end]) ? end + 1 - at : 0;
}

static const char *split(const text *t, corpus *c)
{
    static const char no_memory[] = "its words do not fit in memory";
    size_t start = 0;
    size_t strays = 0; /* The default dictionary has three in 40 MB. They end a word. */

    for (size_t at = 0, next; at < t->size; at = next) {
        utf8proc_int32_t point = 0;
        const utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)t->bytes + at,
                                                         (utf8proc_ssize_t)(t->size - at), &point);
        next = at + (length > 0 ? (size_t)length : 1);
        if ((length <= 0 || point == 0) && ++strays > t->size / 1000000)
            return "it is not UTF-8 text; convert it with iconv";
        if (length > 0 && belongs_to_word(point, start < at))
            continue;
        if (start < at && !add(c, t->bytes + start, at - start))
            return no_memory;
        start = next = colour_code(t, at) > 0 ? at + colour_code(t, at) : next;
    }
    return start == t->size || add(c, t->bytes + start, t->size - start) ? NULL : no_memory;
}

const char *corpus_read(const char *path, corpus *c)
{
    text t;
    const char *problem = text_read(path, &t);

    *c = (corpus){0};
    if (problem == NULL)
        problem = split(&t, c);
    free(t.bytes);
    return problem == NULL && c->distinct < 2 ? "it has fewer than two words" : problem;
}

void corpus_free(corpus *c)
{
    for (size_t i = 0; i < c->places; i++)
        free(c->words[i].spelling);
    free(c->words);
    free(c->keys);
}
