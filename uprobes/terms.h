/* Says how the count of an edge or of a method's calls follows from what probes see. */
#pragma once

#include "uprobes/graph.h"

/* The count of a node. */
struct plan_term term_of_node(const struct plan *plan, const struct node *node);

/* How often `selector` gives `key` at the node's probe. It is added to the plan's outcomes. */
struct plan_term term_of_outcome(struct plan *plan, const struct node *node,
                                 struct selector selector, int32_t key);

/* How often the node's conditional jump is taken, or is not. */
struct plan_term term_of_condition(struct plan *plan, const struct graph *graph,
                                   const struct node *node, bool is_taken);

/* Sorts the outcomes, once all terms have been made. */
void terms_finish(struct plan *plan);
