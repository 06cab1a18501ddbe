/* Where the jumps to stubs go: decided with the plan, so that probes can be grouped to match. */
#pragma once

#include "uprobes/graph.h"

/* Fills in the plan's `stub_blocks`, for the functions that can have stubs. */
void patches_plan(struct plan *plan, const struct graph *graph, struct binary *binary);
