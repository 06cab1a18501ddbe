/* Adds libcovtrace's samples up into profiles that fit a profile server's limits. */
#pragma once

#include "include/covtrace.h"

struct samples;

struct samples *samples_create(int rate);
void samples_destroy(struct samples *samples); /* takes NULL */

/* libcovtrace's `sample` callback, with the samples as its context. */
void samples_add(void *context, const struct covtrace_moment *moment);

struct finished_profile {
    int file; /* in memory, in pprof's format; -1 on failure */
    int64_t began, ended;
    uint64_t count;
};

/* Ends the interval, and begins the next. */
struct finished_profile samples_finish(struct samples *samples);
