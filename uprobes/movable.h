/* Which functions would do the same if they ran from a copy. */
#pragma once

#include "uprobes/graph.h"

/* For each extent, whether it has probes and may have a stub. The caller frees it. */
bool *movable_find(const struct plan *plan, const struct graph *graph, struct binary *binary);
