/* Cuts rows into nodes, and the nodes' first rows into the nodes above them. */
#include "user/profiler/table_tree.h"

#include "base/memory.h"

/* Appends the nodes of one level, and returns the rows that point at them. */
static struct unwind_row *add_level(struct stack_node **nodes, const struct unwind_row *rows)
{
    struct unwind_row *parents = NULL;
    for (size_t first = 0; first < arrlenu(rows); first += STACK_NODE_ROWS) {
        arrput(parents, ((struct unwind_row){rows[first].start, arrlenu(*nodes), 0, 0, 0, 0}));
        struct stack_node *node = arraddnptr(*nodes, 1);
        for (size_t index = 0; index < STACK_NODE_ROWS; index++)
            node->rows[index] = first + index < arrlenu(rows)
                                    ? rows[first + index]
                                    : (struct unwind_row){.start = UINT32_MAX};
    }
    return parents;
}

struct stack_node *table_tree_build(const struct unwind_row *rows, uint32_t *depth)
{
    struct stack_node *nodes = NULL;
    SCOPED_ARRAY struct unwind_row *level = add_level(&nodes, rows);
    for (*depth = 1; arrlenu(level) > 1; ++*depth) {
        SCOPED_ARRAY struct unwind_row *below = level;
        level = add_level(&nodes, below);
    }
    return nodes;
}
