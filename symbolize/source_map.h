/* Which source line and which function each address of a binary came from, before any filter. */
#pragma once

#include "symbolize/extents.h"
#include "symbolize/layout.h"
#include "symbolize/patience.h"

/* What the name of a function that has none starts with; its address in hex follows. */
#define SOURCE_UNNAMED "sub_"

/* A line of a file; `file` is LAYOUT_NONE, or `line` is 0, when it is unknown. */
struct source_place {
    uint32_t file, line;
};

/*
 * Holds from `address` up to the next row. Of several rows at one address the last owns the
 * instruction, and the others are statements that have none of their own.
 */
struct source_row {
    uint32_t address;
    uint32_t file; /* LAYOUT_NONE where the line table has a gap */
    uint32_t line : 31;
    uint32_t is_statement : 1;
};

/* A function as one unit describes it. Other units may describe it again. */
struct source_function {
    char *name;
    struct source_place definition;
    struct source_place opening; /* the first line of a copy that is not inlined; else line 0 */
};

/* One compiled copy of a function: on its own, or inlined. */
struct source_copy {
    uint32_t function;
    uint32_t parent; /* the copy that it is inlined into, at a lower index, or LAYOUT_NONE */
    struct source_place call;
    uint32_t entry; /* where calls begin; 0 for an inlined copy */
};

/* The innermost copy from `address` up to the next span, or LAYOUT_NONE. */
struct source_span {
    uint32_t address, copy;
};

/* All are stb_ds arrays, and those that have addresses are in that order. */
struct source_map {
    struct layout_file *files;
    struct source_row *rows;
    struct source_function *functions;
    struct source_copy *copies;
    struct source_span *spans;
    struct source_span *vanished; /* inlined copies that have a place but no instruction */
    struct extent *new_extents;   /* functions that only the debug information knows */
    bool is_split;                /* some of the DWARF is in .dwo files */
    char *missing_split_file;     /* the first .dwo file that was not found, or NULL */
    struct allowance *allowance;  /* the binary's */
};

/*
 * Every extent gets a copy: from DWARF where there is some, else from its symbol. Corrupt DWARF is
 * ERROR_BAD_INPUT. When patience is over, the result is incomplete.
 */
int source_map_init(struct source_map *map, struct binary *binary, const struct extents *extents,
                    const struct patience *patience, struct error *error);
void source_map_deinit(struct source_map *map);

/* Walks the rows and spans towards higher addresses. Start it as {map}. */
struct source_cursor {
    const struct source_map *map;
    size_t row, span; /* the first ones beyond the current address */
    size_t first_valid_row;
};

/* Moves to the start of a function, which inherits no row from the code before it. */
void source_cursor_enter(struct source_cursor *cursor, uint32_t address);

static inline void source_cursor_advance(struct source_cursor *cursor, uint32_t address)
{
    const struct source_map *map = cursor->map;
    while (map->rows[cursor->row].address <= address)
        cursor->row++;
    while (map->spans[cursor->span].address <= address)
        cursor->span++;
}

static inline uint32_t source_cursor_copy(const struct source_cursor *cursor)
{
    return cursor->span ? cursor->map->spans[cursor->span - 1].copy : LAYOUT_NONE;
}

static inline struct source_place source_row_place(const struct source_row *row)
{
    return (struct source_place){row->line ? row->file : LAYOUT_NONE, row->line};
}

static inline struct source_place source_cursor_place(const struct source_cursor *cursor)
{
    if (cursor->row <= cursor->first_valid_row)
        return (struct source_place){LAYOUT_NONE, 0};
    return source_row_place(&cursor->map->rows[cursor->row - 1]);
}

/* Whether a line's instructions start exactly at `address`. */
bool source_map_has_row_at(const struct source_map *map, uint32_t address);
