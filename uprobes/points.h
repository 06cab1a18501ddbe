/* Turns the instructions of blocks into the layout's points. */
#pragma once

#include "uprobes/blocks.h"
#include "uprobes/selection.h"

/* Start it with the first three fields, and the rest zero. */
struct point_maker {
    const struct code *code;
    struct selection *selection;
    enum level level;
    const struct extent *extent;
    struct source_cursor cursor;
    size_t next_vanished;
    size_t first_point; /* of the current block */
    size_t previous_first_point;
};

void points_enter(struct point_maker *maker, const struct extent *extent);

/*
 * Appends the points of the extent's next block, and notes them in it. Returns where its last line
 * starts.
 */
uint32_t points_add(struct point_maker *maker, struct block *block);
