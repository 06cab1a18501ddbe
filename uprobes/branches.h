/* The edges of the branches that a person wrote, and how each of them is seen. */
#pragma once

#include "uprobes/graph.h"
#include "uprobes/selection.h"

/* Fills in the layout's edges and the plan's `edge_terms`. */
void branches_plan(struct plan *plan, const struct graph *graph, struct binary *binary,
                   const struct selection *selection);
