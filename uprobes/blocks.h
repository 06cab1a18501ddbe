/* Basic blocks: runs of instructions that are entered at the top and left at the bottom. */
#pragma once

#include "uprobes/code.h"

struct block {
    uint32_t start, end;
    uint32_t first_point, point_count;
    uint32_t site;     /* the address of its probe; 0 without one */
    bool is_code;      /* false for bytes that control is not known to reach */
    bool is_filler;    /* alignment, or a trap after a call that never returns */
    bool is_joined;    /* entered both from the instruction before and from elsewhere */
    bool is_essential; /* needed at function level */
};

/* The block that starts at `address`, which is the extent's start or the end of another block. */
struct block block_at(const struct code *code, const struct extent *extent, uint32_t address);

/*
 * The best site for a probe: the last emulated instruction from `preferred` on, else the last
 * safe one of all. 0 if there is none.
 */
uint32_t block_late_site(const struct code *code, const struct block *block, uint32_t preferred);

/* The first emulated instruction, else the first safe one, else 0. */
uint32_t block_early_site(const struct code *code, const struct block *block);
