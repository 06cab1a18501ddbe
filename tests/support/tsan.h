/* Comes before each file of `make test-threads`. */
#pragma once

#include <pthread.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>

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

void AnnotateBenignRaceSized(const char *file, int line, const volatile void *start, long size,
                             const char *description);

/* The kernel or a target writes to such a buffer at any time, so no reader of it takes a lock. */
static inline void *announced_mmap(void *address, size_t size, int protection, int flags,
                                   int descriptor, off_t offset)
{
    void *start = mmap(address, size, protection, flags, descriptor, offset);
    if (start != MAP_FAILED && (flags & MAP_SHARED) && (protection & PROT_WRITE))
        AnnotateBenignRaceSized(__FILE__, __LINE__, start, (long)size, "a shared buffer");
    return start;
}

#define pthread_mutex_clocklock announced_clocklock
#define mmap announced_mmap
