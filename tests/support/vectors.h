/* Reads the reference files of tests/vectors; see FORMAT.md there. A bad file fails the test. */
#ifndef GW_TESTS_VECTORS_H
#define GW_TESTS_VECTORS_H

#include <gradweave/core.h>

#include <stdbool.h>

enum {
    QUANT_FILES = 29,
    PROTO_FILES = 24
};

typedef struct vector_file {
    const char *path;
    gw_dtype type;
    int bits;
    bool zero_threshold;
    size_t block, blocks, count;
    int ranks, steps; /* 1 in a quant file */
    bool self;

    /* The settings as an option string. Its codec is "64bit", which is none, for one quant file. */
    char options[128];
    void *values; /* all the file's numbers, in its type */
} vector_file;

/* The arrays of a quant file. QUANT_BOUNDS has lo and hi for each block. */
typedef enum quant_array {
    QUANT_INPUT,
    QUANT_RESIDUAL_IN,
    QUANT_DECODED,
    QUANT_RESIDUAL_OUT,
    QUANT_BOUNDS
} quant_array;

typedef void (*vector_visitor)(const vector_file *file, void *context);

/* Visits every file of `kind`, "quant" or "proto", in order of name. Returns how many there are. */
size_t vectors_visit(const char *kind, vector_visitor visit, void *context);

const void *quant_values(const vector_file *file, quant_array array);
const void *proto_input(const vector_file *file, int step, int rank);
const void *proto_sum(const vector_file *file, int step);

/* Fail the test unless `got` is within the format's tolerance of the file's values. */
void assert_quant_values(const vector_file *file, quant_array array, const void *got);
void assert_proto_sum(const vector_file *file, int step, const void *got);

#endif
