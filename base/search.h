/* Sorting and searching stb_ds arrays. */
#pragma once

#include "base/memory.h"

/* -1, 0 or 1, as a comparison function returns. */
#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

#define array_sort(array, compare)                                                                 \
    ((array) ? qsort(array, arrlenu(array), sizeof(*(array)), compare) : (void)0)

/* In an array sorted by `field`, the index of the first element with at least `value` there. */
#define array_lower_bound(array, field, value)                                                     \
    ({                                                                                             \
        size_t low = 0, high = arrlenu(array);                                                     \
        while (low < high) {                                                                       \
            size_t middle = low + (high - low) / 2;                                                \
            if ((array)[middle].field < (value))                                                   \
                low = middle + 1;                                                                  \
            else                                                                                   \
                high = middle;                                                                     \
        }                                                                                          \
        low;                                                                                       \
    })

/* Shortens an array and keeps its memory. */
#define array_truncate(array, count)                                                               \
    ((array) ? (void)(stbds_header(array)->length = (count)) : (void)0)
#define array_clear(array) array_truncate(array, 0)
