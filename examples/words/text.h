/* Reads a text file, however it was saved. */
#ifndef WORDS_TEXT_H
#define WORDS_TEXT_H

#include <stddef.h>

typedef struct text {
    char *bytes;
    size_t size;
} text;

/*
 * Takes UTF-8, UTF-16, UTF-32 and Windows-1252, gzipped or not, and gives UTF-8. Returns NULL, or
 * what is wrong with the file. Free the bytes in either case.
 */
const char *text_read(const char *path, text *read);

#endif
