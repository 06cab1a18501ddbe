/* An unwind table as the search tree that the kernel side reads. */
#pragma once

#include <stdint.h>

#include "maps/stacks.h"

/* An stb_ds array of nodes with the root last, for an stb_ds array of at least one row. */
struct stack_node *table_tree_build(const struct unwind_row *rows, uint32_t *depth);
