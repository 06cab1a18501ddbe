/* Every block of a binary, with the ways that control can take into it. */
#pragma once

#include "uprobes/code.h"
#include "uprobes/plan.h"

struct node {
    uint32_t start, last, end; /* `last` is its last instruction */
    uint32_t target;           /* of that, if it is a direct call, branch or jump; else 0 */
    uint32_t probe;            /* in the plan, or LAYOUT_NONE */
    uint32_t ways;             /* into it: direct transfers, and the block before */
    enum flow flow : 8;        /* of the last instruction */
    bool is_code : 1, is_filler : 1;
    bool is_hidden : 1;  /* a table, a pointer or an exception may lead here too */
    bool is_landing : 1; /* an exception does */
    bool is_entered : 1; /* control may arrive by other means than its own extent's branches */
};

struct graph {
    const struct code *code;
    struct node *nodes; /* stb_ds array in address order */
};

void graph_init(struct graph *graph, const struct code *code, const struct plan *plan);
void graph_deinit(struct graph *graph);

/* The first node at or after `address`; one past the last if there is none. */
struct node *graph_from(const struct graph *graph, uint32_t address);

/* The node that holds `address`, which lies in an extent. */
struct node *graph_around(const struct graph *graph, uint32_t address);

/* The node that starts at `address`, or NULL. */
struct node *graph_at(const struct graph *graph, uint64_t address);

/* The node that `node` can run on into, or NULL. */
struct node *graph_next(const struct graph *graph, const struct node *node);

/* The node that can run on into `node`, or NULL. */
struct node *graph_previous(const struct graph *graph, const struct node *node);

/* The bytes of `node`. */
struct reader graph_bytes(const struct graph *graph, const struct node *node);

/* What turns an address in `extent` into its offset in the file, modulo 2^32. */
uint32_t graph_offset_bias(const struct graph *graph, const struct extent *extent);

#define each_node(node, graph, extent)                                                             \
    for (struct node * (node) = graph_from(graph, (extent)->start),                                \
                       *beyond = graph_from(graph, (extent)->end);                                 \
         (node) < beyond; (node)++)
