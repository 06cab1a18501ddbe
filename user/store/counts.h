/* Counts of how often code ran. They are exact unless flagged, and they never wrap around. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

/* Set in a count that is only a lower bound. */
#define COUNT_AT_LEAST (UINT64_C(1) << 63)

/* What was not counted ran at least 0 times. */
#define COUNT_UNKNOWN COUNT_AT_LEAST

static inline uint64_t count_value(uint64_t count)
{
    return count & ~COUNT_AT_LEAST;
}

static inline bool count_is_bound(uint64_t count)
{
    return count & COUNT_AT_LEAST;
}

/* From an stb_ds array that is NULL when nothing was counted. */
static inline uint64_t count_at(const uint64_t *counts, size_t index)
{
    return index < arrlenu(counts) ? counts[index] : COUNT_UNKNOWN;
}

static inline uint64_t count_add(uint64_t one, uint64_t other)
{
    uint64_t sum = count_value(one) + count_value(other);
    return count_is_bound(sum) ? UINT64_MAX : sum | ((one | other) & COUNT_AT_LEAST);
}

static inline uint64_t count_max(uint64_t one, uint64_t other)
{
    uint64_t larger = count_value(one) > count_value(other) ? one : other;
    return larger | ((one | other) & COUNT_AT_LEAST);
}
