/* The shapes that compilers give to branches. x86_idioms.c knows those of x86-64. */
#pragma once

#include "base/reader.h"
#include "maps/selector.h"

/* For the conditional jump at the start of `bytes`. */
struct selector idiom_condition(struct reader bytes);

/* For a block that ends by jumping away if a number is too large: how many pass. Else 0. */
uint64_t idiom_bound(struct reader block);

/*
 * Whether a block's conditional jump belongs to one operation that has no branch in the source.
 * `next` and `target` are the blocks that it leads to.
 */
bool idiom_is_expansion(struct reader block, struct reader next, struct reader target);

/* A jump through a table. */
struct dispatch {
    uint64_t table;           /* its link address; 0 if that was loaded before the block */
    int base;                 /* the register that then holds it */
    bool is_relative;         /* entries are offsets from the table, and not pointers */
    struct selector selector; /* for a probe at the given site */
};

/* Reads a block that ends in an indirect jump. Addresses are link addresses. */
bool idiom_dispatch(struct dispatch *dispatch, struct reader block, uint64_t address,
                    uint64_t site);

/* Whether the instruction at the start of `bytes` puts an address into that register. */
bool idiom_loads_address(struct reader bytes, int number);
