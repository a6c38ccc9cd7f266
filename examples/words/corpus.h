/* A text as a list of words. A word is a run of letters, in any script, case and normal form. */
#ifndef WORDS_CORPUS_H
#define WORDS_CORPUS_H

#include <stddef.h>
#include <stdint.h>

typedef struct word {
    uint64_t key; /* the hash of its spelling */
    size_t count;
    char *spelling;
} word;

typedef struct corpus {
    word *words; /* a hash table; a free place has no spelling */
    size_t places, distinct;
    uint64_t *keys; /* of the text, in order */
    size_t length, room;
} corpus;

/* Returns NULL, or what is wrong with the file. Free the corpus in either case. */
const char *corpus_read(const char *path, corpus *c);
void corpus_free(corpus *c);

/* A word that is not in the text has a count of 0. */
word *corpus_word(const corpus *c, uint64_t key);
word *corpus_find(const corpus *c, const char *spelling);

#endif
