/*
 * Reads .debug_line. libdw merges a unit's sequences into one sorted list, after which the rows of
 * code that the linker dropped cannot be told from real ones; it also hides the files' checksums.
 */
#pragma once

#include "symbolize/dwarf_unit.h"
#include "symbolize/source_map.h"

struct line_opening {
    uint32_t key;              /* where a function, or a part of one, starts */
    struct source_place value; /* where that function is defined */
};

struct line_tables {
    struct source_map *map; /* receives the files and the rows */
    const struct extents *extents;
    uint64_t link_base;
    Dwarf *dwarf;
    struct dwarf_sections own, shared; /* the latter are those of dwz's file */
    struct line_opening *openings;     /* stb_ds map, which the walk of the entries fills */
    struct line_table_slot *tables;
    struct line_path_slot *paths;
    struct line_sequence *sequences;
    struct source_row *rows;
};

void line_tables_init(struct line_tables *tables, struct source_map *map, struct binary *binary,
                      const struct extents *extents);
void line_tables_deinit(struct line_tables *tables);

/* Runs the line program of a unit, once however many units share it. False if it is corrupt. */
bool line_tables_read(struct line_tables *tables, Dwarf_Die *unit);

/* The map's index of the file that has `number` in a unit, or LAYOUT_NONE. */
uint32_t line_tables_file(struct line_tables *tables, Dwarf_Die *unit, uint64_t number);

/* The map's index of a path, which is added if it is new. */
uint32_t line_tables_add_path(struct line_tables *tables, const char *path);

/*
 * Gives the map its rows. Of several sequences for the same code, as when the linker has folded
 * functions, the one that best fits the opening there is kept.
 */
void line_tables_finish(struct line_tables *tables);
