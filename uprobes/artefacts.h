/* Tells the branches that a compiler added from those that a person wrote. */
#pragma once

#include "uprobes/graph.h"

/* For each node, whether its branch is the compiler's own. The caller frees it. */
bool *artefacts_find(const struct graph *graph, struct binary *binary);
