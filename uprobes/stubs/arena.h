/* covtrace's side of an arena. The target can write to it all, so nothing is read but counters. */
#pragma once

#include "maps/stubs.h"
#include "uprobes/remote/allocators.h"

/* Offsets in the arena. */
struct arena_part {
    uint32_t start, next, end;
};

struct arena {
    int id; /* of its allocator */
    uint8_t *view;
    uint64_t address, bias, inode;
    struct arena_part places, patches, code, counters;
    bool is_full;
    bool is_atomic;
    /* stb_ds arrays. */
    struct arena_place *all_places;
    uint32_t *increments; /* where their prefixes are, while it is not atomic */
};

/* What a module's stubs amount to at most. */
struct arena_request {
    uint64_t bias, inode;
    uint32_t start, end; /* in the file */
    size_t block_count, outcome_count;
};

int arena_init(struct arena *arena, struct allocator **allocators, struct remote *remote,
               const struct arena_request *request, struct error *error);
void arena_deinit(struct arena *arena);

/* Appends to a part, and returns the offset. Without room it sets `is_full` instead. */
uint32_t arena_add(struct arena *arena, struct arena_part *part, const void *bytes, size_t size);

/* Says what the code that is added next stands for. */
void arena_add_place(struct arena *arena, uint32_t original, uint16_t pushed, uint16_t saved);

/* Brings the header up to date. */
void arena_publish(struct arena *arena);

/* The place that holds offset `at`, in an stb_ds array; NULL before the first. */
const struct arena_place *arena_find_place(const struct arena_place *places, uint64_t at);

/* Orders patches by offset, for qsort(). */
int arena_patch_compare(const void *left, const void *right);
