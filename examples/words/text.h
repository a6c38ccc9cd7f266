/* Reads a whole file, gzipped or not. */
#ifndef WORDS_TEXT_H
#define WORDS_TEXT_H

#include <stddef.h>

typedef struct text {
    char *bytes;
    size_t size;
} text;

/* Returns NULL, or what is wrong with the file. Free the bytes in either case. */
const char *text_read(const char *path, text *read);

#endif
