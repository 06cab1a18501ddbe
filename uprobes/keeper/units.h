/*
 * A unit is a few neighbouring functions that get their stubs together. Its sites have links of
 * their own, which then close: the kernel would put a breakpoint back into a patch.
 */
#pragma once

#include "uprobes/keeper/state.h"
#include "uprobes/stubs/block.h"

#define NO_UNIT UINT32_MAX

enum unit_state {
    UNIT_PROBED,
    UNIT_WANTED,   /* it is hot, and no process has its stub yet */
    UNIT_PROMOTED, /* one has, and every other is to get it */
    UNIT_REFUSED,
};

struct unit {
    uint32_t first_block, block_count;
    _Atomic enum unit_state state;
    atomic_bool is_stuck; /* some process has failed to take its stub */
};

struct units {
    struct stub_block *blocks; /* stb_ds array */
    struct unit *all;          /* stb_ds array */
    uint32_t *of_site;         /* the unit whose stub takes the place of its probe, or NO_UNIT */
    bool *may_be_patched;      /* for each byte of the module's text */
};

/* Reads the blocks that the recorder has planned. NULL if there are none. */
struct units *units_read(const struct module *module, int blocks);

/* Needs the module's text. */
void units_mark_patches(struct units *units, const struct module *module);

static inline uint32_t unit_of_site(const struct module *module, uint32_t site)
{
    return module->units ? module->units->of_site[site] : NO_UNIT;
}

/* Makes its sites unobserved, and their counts lower bounds. */
void unit_give_up(struct module *module, uint32_t unit, enum point_state reason);
