/* Finds which decoded instructions are code, and every place where a basic block must start. */
#pragma once

#include "uprobes/code.h"

#define TABLE_ENTRY_LIMIT 65536

/* Entries are pointers, or 32-bit offsets from the table. 0 for an entry that leads nowhere. */
uint64_t reach_table_entry(const struct code *code, uint64_t table, size_t index, bool is_relative);

/* A table leads into its own function, whose cold part has a telling name or none. */
bool reach_is_table_target(const struct code *code, const struct extent *owner, uint64_t address);

/* Follows control from the starts of functions, from landing pads and through jump tables. */
void reach_follow(struct code *code);

/* Then lets the line table stand in for the targets of the indirect jumps that are left. */
void reach_complete(struct code *code, const struct source_map *map);
