/* Comes before each file of `make test-threads`. */
#pragma once

#include <pthread.h>
#include <sanitizer/tsan_interface.h>

/* GCC 12's sanitizer does not see this call take its lock. */
static inline int announced_clocklock(pthread_mutex_t *mutex, clockid_t clock,
                                      const struct timespec *until)
{
    __tsan_mutex_pre_lock(mutex, __tsan_mutex_try_lock);
    int cause = pthread_mutex_clocklock(mutex, clock, until);
    __tsan_mutex_post_lock(mutex,
                           __tsan_mutex_try_lock | (cause ? __tsan_mutex_try_lock_failed : 0), 0);
    return cause;
}

#define pthread_mutex_clocklock announced_clocklock
