/*
 * An arena: the memory in a target that holds one module's stubs. It describes itself, so that the
 * profiler can unwind from it, and another covtrace can remove what a killed one has left.
 *
 *     header | places | patches | code || counters
 */
#pragma once

#include <linux/types.h>

#define ARENA_NAME "covtrace-stubs"
#define ARENA_MAGIC 0x3162757473766f63ULL /* "covstub1" */
#define ARENA_SIZE_LIMIT (1U << 30)

struct arena_header {
    __u64 magic;
    __u64 bias;  /* turns an offset in the module's file into an address */
    __u64 inode; /* of that file, as the mappings show it */
    __u32 size;
    __u32 place_count;
    __u32 patches, patch_count; /* the first is an offset in the arena */
};

/* What a stub has put aside at a place. */
enum arena_saved {
    SAVED_FLAGS = 1,       /* as the word that the stack pointer points at */
    SAVED_RAX = 2,         /* likewise */
    SAVED_FLAGS_IN_AH = 4, /* the lowest eight */
    SAVED_OVERFLOW_IN_AL = 8,
};

/* From `at` to the next place, the stub stands for the module's code from `original` on. */
struct arena_place {
    __u32 at;
    __u32 original;
    __u16 pushed; /* how far the stack pointer lies below the original code's */
    __u16 saved;  /* enum arena_saved */
};

#define PATCH_SIZE_LIMIT 5

/* Listed before it is written. */
struct arena_patch {
    __u32 offset; /* in the module's file */
    __u8 size;
    __u8 is_trampoline;
    __u8 original[PATCH_SIZE_LIMIT], written[PATCH_SIZE_LIMIT];
};

_Static_assert(sizeof(struct arena_header) == 40, "fixed layout");
_Static_assert(sizeof(struct arena_place) == 12, "fixed layout");
_Static_assert(sizeof(struct arena_patch) == 16, "fixed layout");
