/*
 * Seeded calls of every kernel, with awkward lengths, alignments and values. They need no cmocka
 * and no inexact library function, so another architecture draws the very same cases.
 */
#ifndef GW_TESTS_CODELETS_KERNEL_CASES_H
#define GW_TESTS_CODELETS_KERNEL_CASES_H

#include "codelets/simd/isa.h"

enum {
    KERNEL_CASES = 6000
};

/* The results that a case has. */
typedef enum kernel_part {
    PART_CODE,
    PART_RESIDUAL,
    PART_DECODED,
    PART_ACCUMULATED,
    PART_REDUCED,
    PART_DIVIDED,
    PART_PAIRED,
    PART_POURED,
    PART_INTEGERS,
    KERNEL_PARTS
} kernel_part;

typedef enum kernel_codec {
    CASE_QUANTIZER,
    CASE_DRIVE,
    CASE_TOPK,
    CASE_RANDK
} kernel_codec;

typedef struct kernel_outcome {
    kernel_codec codec;
    gw_quantizer quantizer; /* its type and block are those of any codec */
    size_t count;
    uint64_t digests[KERNEL_PARTS]; /* in which every NaN counts as the same value */
    bool strayed;                   /* a kernel wrote outside its output */
} kernel_outcome;

kernel_outcome kernel_case_run(const gw_isa *isa, int number);

/* FNV-1a; xxHash may be missing where this is cross-compiled. */
uint64_t kernel_digest(uint64_t digest, const void *data, size_t bytes);

#endif
