/* The samples of one interval, added up by thread and stack. */
#pragma once

#include "user/profiler/profiler.h"

struct profile_total {
    uint64_t count;
    int64_t weight; /* nanoseconds */
};

static inline void profile_total_add(struct profile_total *sum, struct profile_total more)
{
    sum->count += more.count;
    sum->weight += more.weight;
}

struct profile_stack {
    struct profiler_thread thread;
    bool is_cut;
    const struct profiler_location **locations; /* stb_ds array, innermost first */
    struct profile_total total;
};

/* Zero all but the settings to begin. It borrows the samples' locations. */
struct profile {
    struct profile_settings {
        bool is_off_cpu;
        bool by_thread; /* call trees branch by process and thread */
        int frequency;
    } settings;
    struct profiler_interval interval;
    struct profile_stack *stacks;
    struct profile_total total;
    uint64_t ends[STACK_END_COUNT]; /* samples by the way that their walk ended */
    struct {
        uint64_t key; /* a hash */
        size_t value; /* an index in `stacks` */
    } * index;
};

void profile_add(struct profile *profile, const struct profiler_sample *sample);

/* Frees the stacks, and leaves the profile ready for the next interval. */
void profile_clear(struct profile *profile);

/* Such as "4012 samples, 4.02 s on the CPU, over 5.00 s"; to be freed. */
char *profile_describe(const struct profile *profile);

/* Stands where the outermost frames of a stack are missing. */
#define PROFILE_CUT "[cut]"
