/* How often each method is entered. */
#pragma once

#include "uprobes/graph.h"

/* Where the calls of a function that is not inlined begin. */
struct function_start {
    uint32_t extent;
    uint32_t site; /* as entry_site() gives it */
    uint32_t scope;
};

/* Fills in the plan's `call_terms`, and marks the probes whose counts they need. */
void calls_plan(struct plan *plan, const struct graph *graph, const struct function_start *starts);
