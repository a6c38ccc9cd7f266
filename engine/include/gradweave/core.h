/* Status codes, error text and value types. Needs no MPI. */
#ifndef GRADWEAVE_CORE_H
#define GRADWEAVE_CORE_H

#include <stddef.h>
#include <stdint.h>

#define GW_VERSION_MAJOR 0
#define GW_VERSION_MINOR 1
#define GW_VERSION_PATCH 0

#ifdef __cplusplus
#define GW_LINKAGE extern "C"
#else
#define GW_LINKAGE
#endif

/* Marks a call: it is exported, and has C's linkage in C++ too. */
#if defined(__GNUC__)
#define GW_API GW_LINKAGE __attribute__((visibility("default")))
#else
#define GW_API GW_LINKAGE
#endif

/** What a call returns. Codes keep their numbers; later releases may add more. */
typedef enum gw_status {
    GW_OK = 0,
    GW_ERR_ARGUMENT = 1,     /**< A null pointer, or an argument out of range. */
    GW_ERR_OPTION = 2,       /**< A bad option string. */
    GW_ERR_MISMATCH = 3,     /**< The ranks disagree, or a call contradicts its plan. */
    GW_ERR_STATE = 4,        /**< A call out of order, or on an engine that has failed. */
    GW_ERR_MEMORY = 5,       /**< Memory ran out, or a table has reached its limit. */
    GW_ERR_TIMEOUT = 6,      /**< A peer did not come. The engine has failed. */
    GW_ERR_MPI = 7,          /**< MPI reported an error. The engine has failed. */
    GW_ERR_SYSTEM = 8,       /**< StarPU, hwloc or the operating system refused. */
    GW_ERR_GRAPH = 9,        /**< An invalid graph. */
    GW_ERR_KERNEL = 10,      /**< A callback failed, or a code was malformed. */
    GW_ERR_UNSUPPORTED = 11, /**< A valid request that this build cannot serve. */
    GW_ERR_IO = 12,          /**< A file cannot be read or written. */
    GW_ERR_FORMAT = 13,      /**< A file is damaged, foreign, or from a later release. */
    GW_ERR_DEVICE = 14,      /**< CUDA reported an error. */
    GW_ERR_NONFINITE = 15,   /**< A table refused a NaN or an infinity. No row has changed. */
    GW_ERR_NETWORK = 16      /**< A rank has died, or cannot be reached. The engine has failed. */
} gw_status;

/**
 * The type of a buffer's values.
 *
 * Integers are reduced exactly, and a sum that overflows wraps around. They take no codec, no
 * momentum and no `op=mean`.
 */
typedef enum gw_dtype {
    GW_F32 = 0,
    GW_F64 = 1,
    GW_F16 = 2,
    GW_BF16 = 3,
    GW_BYTE = 4, /**< Moved, never reduced. */
    GW_I8 = 5,
    GW_U8 = 6,
    GW_I32 = 7,
    GW_U32 = 8,
    GW_I64 = 9,
    GW_U64 = 10
} gw_dtype;

/** One rank's membership of a group that exchanges data. */
typedef struct gw_engine gw_engine;

/**
 * This thread's last failure, as a sentence; "" if there was none.
 *
 * The text stays valid until the thread's next call into the library.
 */
GW_API const char *gw_last_error(void);

/**
 * Copy the value that @p options gives @p key to @p value; "" if it gives none.
 *
 * Choices come in their standard spelling, and numbers in bytes and seconds without a unit. So
 * "timeout=1min, op=avg" gives "60" and "mean". Needs no engine.
 *
 * @retval GW_ERR_OPTION    The key is unknown, or the string is bad.
 * @retval GW_ERR_ARGUMENT  The value needs more than @p capacity bytes. 1,024 are always enough.
 */
GW_API gw_status gw_option_get(const char *options, const char *key, char *value, size_t capacity);

/** The linked library's version, as "major.minor.patch". */
GW_API const char *gw_version(void);

#endif
