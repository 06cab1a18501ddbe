/* What bpf/newcomers.bpf.c tells the agent. */
#pragma once

#include <linux/types.h>

struct birth {
    __u64 time; /* monotonic nanoseconds */
    __u32 pid;
    __u32 unused;
};

_Static_assert(sizeof(struct birth) == 16, "fixed layout");
