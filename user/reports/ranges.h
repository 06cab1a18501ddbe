/* Sets of line numbers, as ascending stb_ds arrays of ranges. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/search.h"

struct line_range {
    uint32_t first, last;
};

/* Lines are added in ascending order. */
static inline void ranges_add(struct line_range **ranges, uint32_t first, uint32_t last)
{
    if (!arrlenu(*ranges) || first > (uint64_t)arrlast(*ranges).last + 1)
        arrput(*ranges, ((struct line_range){first, last}));
    else if (last > arrlast(*ranges).last)
        arrlast(*ranges).last = last;
}

static inline bool ranges_contain(const struct line_range *ranges, uint32_t line)
{
    size_t index = array_lower_bound(ranges, last, line);
    return index < arrlenu(ranges) && ranges[index].first <= line;
}
