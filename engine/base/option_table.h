/* The definition of every option, which drives parsing, comparing and the reference page. */
#ifndef GW_BASE_OPTION_TABLE_H
#define GW_BASE_OPTION_TABLE_H

#include "base/options.h"
#include "base/quantity.h"

typedef enum gw_option_kind {
    GW_OPTION_CHOICE, /* int: an index into `choices` */
    GW_OPTION_SWITCH, /* bool */
    GW_OPTION_WHOLE,  /* size_t */
    GW_OPTION_REAL,   /* double */
    GW_OPTION_TEXT    /* char[GW_OPTION_TEXT_SIZE] */
} gw_option_kind;

typedef struct gw_option {
    const char *key;
    unsigned scopes; /* gw_scope bits */
    unsigned codecs; /* a bit for each gw_codec_id that uses it; 0 if it is no codec's option */
    gw_option_kind kind;
    size_t offset;              /* in gw_options */
    const char *const *choices; /* ends with NULL */
    gw_dimension dimension;
    double least, most;
    const char *expected; /* the valid numbers, in words */
    bool automatic;       /* also takes "auto", stored as 0 */
    bool limit;           /* also takes "inf", stored as `most` so that no arithmetic overflows */
    bool local;           /* may differ between ranks and between calls */
} gw_option;

/* Ends with a NULL key. */
extern const gw_option gw_option_table[];

/* In gw_options.given. */
static inline uint64_t gw_option_bit(const gw_option *option)
{
    return UINT64_C(1) << (option - gw_option_table);
}

#endif
