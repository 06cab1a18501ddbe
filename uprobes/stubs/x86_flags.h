/* Where an increment, which changes the flags, can go unnoticed. */
#pragma once

#include "uprobes/stubs/stub.h"

/* False only if every path from `offset` sets the flags before it reads them. */
bool flags_are_live(const struct stub_text *text, uint32_t offset);

/*
 * The last instruction from `start` to `end` before which the flags are dead, or 0. The later a
 * block is counted, the less of it is counted that a fault then keeps from running.
 */
uint32_t flags_find_dead(const struct stub_text *text, uint32_t start, uint32_t end);
