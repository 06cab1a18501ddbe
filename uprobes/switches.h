/* Ties an indirect jump to the table of its switch statement. */
#pragma once

#include "uprobes/graph.h"

struct jump_table {
    struct node *jump;
    struct node *check;       /* the block that sends other values to the default case, or NULL */
    struct selector selector; /* for the jump's probe */
    struct node **entries;    /* stb_ds array; NULL for a value that cannot occur */
};

/* The addresses that tables may start at, as a sorted stb_ds array. */
struct edge *switches_list_starts(const struct code *code);

/* False for other jumps: a tail call, a computed goto, or a form that is not known. */
bool jump_table_init(struct jump_table *table, const struct graph *graph, const struct edge *starts,
                     const struct plan *plan, struct node *jump);
void jump_table_deinit(struct jump_table *table);
