/* Time in nanoseconds. A deadline is a moment on the monotonic clock. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t clock_read(clockid_t clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Nanoseconds since 1970. */
static inline int64_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

/* What is left until `deadline`, as poll() takes it. */
static inline int clock_timeout(int64_t deadline)
{
    int64_t left = (deadline - clock_now()) / MILLISECOND + 1;
    if (left > INT_MAX)
        return -1;
    return left < 0 ? 0 : (int)left;
}
