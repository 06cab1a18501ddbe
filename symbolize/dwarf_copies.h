/* Walks the DWARF entries for the compiled copies of functions, inlined ones included. */
#pragma once

#include "symbolize/line_tables.h"

struct copy_range {
    uint32_t start, end, copy;
};

/*
 * Adds functions and copies to the map of `tables`, their ranges to an stb_ds array, and every
 * unit's lines to `tables`. False if the DWARF is corrupt.
 */
bool dwarf_copies_read(struct line_tables *tables, const struct binary *binary,
                       const struct patience *patience, struct copy_range **ranges);
