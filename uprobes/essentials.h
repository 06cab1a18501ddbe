/* Chooses the fewest blocks that still tell of each method whether it ran. */
#pragma once

#include "uprobes/blocks.h"

/* Sets `is_essential` in an stb_ds array of all the blocks that have points, in address order. */
void essentials_mark(struct block *blocks, const struct code *code, const struct layout *layout,
                     bool is_go);
