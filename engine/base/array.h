/* Growing arrays, and the integer helpers that go with sizes. */
#ifndef GW_BASE_ARRAY_H
#define GW_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

/* For the inline functions that a GPU's kernels call too. */
#ifdef __CUDACC__
#define GW_ANYWHERE static inline __host__ __device__
#else
#define GW_ANYWHERE static inline
#endif

#define GW_LENGTH(fixed_array) (sizeof(fixed_array) / sizeof((fixed_array)[0]))
#define GW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GW_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Zeroed, it is empty. Free it with free(array.at). */
#define GW_ARRAY(type)   \
    struct {             \
        type *at;        \
        size_t count;    \
        size_t capacity; \
    }

/* Makes room for `more` items; false, with the array as it was, if memory runs out. */
#define gw_array_reserve(array, more) \
    gw_array_grow(&(array)->at, &(array)->capacity, (array)->count + (more), sizeof *(array)->at)

/* Appends an item; false if memory runs out. */
#define gw_array_push(array, ...) \
    (gw_array_reserve(array, 1) && ((array)->at[(array)->count++] = (__VA_ARGS__), true))

bool gw_array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);

/* calloc() that returns NULL only on failure, even for no items. */
void *gw_zeroed(size_t count, size_t item_size);

/* In place of free(), for memory that another library may use for ever. Leak checkers see it. */
void gw_abandon(void *memory);

void gw_free_at(void *pointer_variable);

/* Both free a local variable when its scope ends, so that a failure can return at once. */
#define GW_CLEANUP(function) __attribute__((cleanup(function)))
#define GW_AUTOFREE GW_CLEANUP(gw_free_at)

GW_ANYWHERE size_t gw_divide_up(size_t value, size_t unit)
{
    return value / unit + (value % unit != 0);
}

GW_ANYWHERE size_t gw_round_up(size_t value, size_t unit)
{
    return gw_divide_up(value, unit) * unit;
}

/* How many of the ascending `values` are at most `limit`. */
static inline size_t gw_count_up_to(const size_t *values, size_t count, size_t limit)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (values[middle] <= limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

#endif
