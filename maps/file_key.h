/* How the BPF programs tell files apart. */
#pragma once

#include <linux/types.h>

/* One version of a file, as the kernel sees it. All zero for no file. */
struct file_key {
    __u64 inode, size;
    __u32 device, generation;
    __u64 modified; /* the nanoseconds of its time */
};

_Static_assert(sizeof(struct file_key) == 32, "no padding in a key");
