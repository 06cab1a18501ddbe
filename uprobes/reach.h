/* Finds which decoded instructions are code, and every place where a basic block must start. */
#pragma once

#include "uprobes/code.h"

/* Follows control from the starts of functions, from landing pads and through jump tables. */
void reach_follow(struct code *code);

/* Then lets the line table stand in for the targets of the indirect jumps that are left. */
void reach_complete(struct code *code, const struct source_map *map);
