/*
 * Add a codec of your own, which `codec=NAME` then selects wherever options name one. Needs no MPI.
 *
 * A codec turns one block of finite floats into a fixed number of bytes, and back. The library does
 * the rest: it cuts tensors into blocks of `block` values, converts other types, keeps residuals,
 * and decodes a block that holds NaN or infinity to NaN, without showing it to the codec.
 */
#ifndef GRADWEAVE_CODEC_H
#define GRADWEAVE_CODEC_H

#include <gradweave/core.h>

/** The block at hand. Later releases may add fields at the end. */
typedef struct gw_block {
    size_t count; /**< Of values: from 1 to the option `block`. */
    /**
     * Seeds any random choice. A block is decoded with the key that it was encoded with. Keys
     * differ between seeds, steps, blocks and ranks, and repeat on a rerun. 0 in `bytes`.
     */
    uint64_t key;
    double ratio;  /**< The option of that name. */
    void *context; /**< The definition's. */
} gw_block;

typedef enum gw_codec_flag {
    GW_CODEC_FEEDBACK = 1, /**< `feedback=auto` keeps residuals. A biased codec needs that. */
    GW_CODEC_GATHERED = 2  /**< Every rank gets every code, as with `topk`; no sum is coded. */
} gw_codec_flag;

/**
 * Start from a zeroed one. Later releases may add optional fields at the end.
 *
 * The functions run on any thread, several at once, and must not block or call the library. Their
 * results may depend on their arguments alone, so that all ranks decode the same bits. A result
 * other than 0 from `encode` or `decode` ends the step with GW_ERR_KERNEL on every rank.
 */
typedef struct gw_codec_definition {
    size_t size;      /**< sizeof(gw_codec_definition) */
    const char *name; /**< A letter, then up to 30 letters, digits, `_` or `-`. It is copied. */
    uint32_t version; /**< Of the code's format. Ranks compare it, with the name and the flags. */
    uint32_t flags;   /**< gw_codec_flag values, or-ed together. */
    void *context;    /**< Must outlive the plans that use the codec. */

    /** The size of a code, up to 64 bytes a value and 4096 more. 0 refuses the options. */
    size_t (*bytes)(const gw_block *block);

    /** Fill @p code, which is zeroed and aligned for a float. */
    int (*encode)(const gw_block *block, const float *values, void *code);

    /** Fill @p values. Return non-zero for a code that `encode` cannot have made. */
    int (*decode)(const gw_block *block, const void *code, float *values);
} gw_codec_definition;

/**
 * Add a codec for the life of the process. Local, from any thread; every rank must register a
 * codec before it is named. There is room for 64. A rank that lacks it fails the exchange with
 * GW_ERR_OPTION, and one with another version, flags or sizes with GW_ERR_MISMATCH.
 *
 * @retval GW_ERR_ARGUMENT     A field is not valid, or the name is taken.
 * @retval GW_ERR_UNSUPPORTED  It has an unknown flag, or there is no room for it.
 */
GW_API gw_status gw_codec_register(const gw_codec_definition *definition);

#endif
