/* How long a slow job may go on. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "symbolize/allowance.h"

struct patience {
    int64_t deadline;
    bool (*cancelled)(void *context); /* may be NULL; called from any thread */
    void *context;
    const struct allowance *allowance;
};

/* Once this is true it stays true, so a job may just stop and leave the error to its caller. */
static inline bool patience_is_over(const struct patience *patience)
{
    return patience->allowance->excess || clock_now() >= patience->deadline ||
           (patience->cancelled && patience->cancelled(patience->context));
}

/* The same for a tight loop, which passes its count: looks once in a while. */
static inline bool patience_is_over_at(const struct patience *patience, uint64_t step)
{
    return step % 256 == 0 && patience_is_over(patience);
}
