/* Gives each instruction its line and scope, and each statement without one a point of no size. */
#include "uprobes/points.h"

#include "base/search.h"

/* How far back in a block to look for a point that makes another needless. */
#define LOOK_BACK 32

static const struct source_place nowhere = {LAYOUT_NONE, 0};

static uint32_t nearest_kept(const struct point_maker *maker, uint32_t copy)
{
    return copy == LAYOUT_NONE ? LAYOUT_NONE : maker->selection->copies[copy].nearest_kept;
}

static bool same_place(const struct layout_point *point, struct source_place place)
{
    return point->file == place.file && point->line == place.line;
}

static void add_point(struct point_maker *maker, uint32_t address, uint32_t size, uint32_t copy,
                      struct source_place place)
{
    uint32_t scope = selection_scope(maker->selection, copy);
    struct layout_point **points = &maker->selection->layout->points;
    struct layout_point *last = arrlenu(*points) > maker->first_point ? &arrlast(*points) : NULL;
    if (last && last->scope == scope && same_place(last, place) &&
        last->address + last->size == address)
        last->size += size;
    else
        arrput(*points, ((struct layout_point){address, size, scope, place.file, place.line}));
}

static bool has_recent_point(const struct point_maker *maker, size_t first,
                             struct source_place place)
{
    const struct layout_point *points = maker->selection->layout->points;
    size_t count = arrlenu(points);
    for (size_t i = count; i > first && count - i < LOOK_BACK; i--)
        if (same_place(&points[i - 1], place))
            return true;
    return false;
}

/* Says that a line ran, unless an earlier point of the block says so already. */
static void add_statement(struct point_maker *maker, uint32_t address, uint32_t copy,
                          struct source_place place)
{
    if (place.line && !has_recent_point(maker, maker->first_point, place))
        add_point(maker, address, 0, copy, place);
}

/* Inlined code stands for the line that calls it and the line that opens it, at each level. */
static void add_call_lines(struct point_maker *maker, uint32_t address, uint32_t copy)
{
    struct selection *selection = maker->selection;
    const struct source_copy *inlined = &selection->map->copies[copy];
    if (inlined->parent == LAYOUT_NONE)
        return;
    add_call_lines(maker, address, inlined->parent);
    if (nearest_kept(maker, inlined->parent) == inlined->parent)
        add_statement(maker, address, inlined->parent, selection_place(selection, inlined->call));
    if (nearest_kept(maker, copy) == copy)
        add_statement(
            maker, address, copy,
            selection_place(selection, selection->map->functions[inlined->function].opening));
}

/* A statement next to inlined code belongs to the copy whose definition most nearly precedes it. */
static uint32_t owner_of(const struct point_maker *maker, uint32_t kept, struct source_place place)
{
    const struct source_map *map = maker->selection->map;
    uint32_t owner = kept, best_line = 0;
    for (uint32_t copy = kept; copy != LAYOUT_NONE;
         copy = nearest_kept(maker, map->copies[copy].parent)) {
        struct source_place definition = map->functions[map->copies[copy].function].definition;
        if (definition.file == place.file && definition.line <= place.line &&
            definition.line > best_line) {
            owner = copy;
            best_line = definition.line;
        }
    }
    return owner;
}

/*
 * The rows at an instruction, but for the last, are statements that have none of their own. Where
 * paths join, nothing says whether one stands before the label or after. It is taken to stand
 * after, which errs towards "hit", unless its line is that of the code before.
 */
static void add_empty_statements(struct point_maker *maker, const struct block *block,
                                 uint32_t address, uint32_t kept, size_t first_row)
{
    const struct source_row *rows = maker->selection->map->rows;
    bool is_at_join = block->is_joined && address == block->start;
    for (size_t i = first_row; i + 1 < maker->cursor.row; i++) {
        if (rows[i].address != address || !rows[i].is_statement)
            continue;
        struct source_place source = source_row_place(&rows[i]);
        struct source_place place = selection_row(maker->selection, source);
        if (!is_at_join || !has_recent_point(maker, maker->previous_first_point, place))
            add_statement(maker, address, owner_of(maker, kept, source), place);
    }
}

/* An instruction that the compiler has moved out of its statement starts none. */
static bool starts_statement(const struct point_maker *maker, size_t first_row)
{
    for (size_t i = first_row; i < maker->cursor.row; i++)
        if (maker->selection->map->rows[i].is_statement)
            return true;
    return false;
}

static void add_vanished_copies(struct point_maker *maker, uint32_t address)
{
    const struct source_span *vanished = maker->selection->map->vanished;
    for (; maker->next_vanished < arrlenu(vanished) &&
           vanished[maker->next_vanished].address <= address;
         maker->next_vanished++) {
        const struct source_span *span = &vanished[maker->next_vanished];
        if (span->address == address && nearest_kept(maker, span->copy) == span->copy)
            add_point(maker, address, 0, span->copy, nowhere);
    }
}

/* The instruction's own line; for code inlined from what is left out, the line of the call. */
static struct source_place place_of(struct point_maker *maker, uint32_t copy, uint32_t kept)
{
    const struct source_map *map = maker->selection->map;
    struct source_place place =
        selection_row(maker->selection, source_cursor_place(&maker->cursor));
    if (place.line || copy == kept)
        return place;
    while (map->copies[copy].parent != kept)
        copy = map->copies[copy].parent;
    place = selection_place(maker->selection, map->copies[copy].call);
    return has_recent_point(maker, maker->first_point, place) ? place : nowhere;
}

/* The instructions from `address` that share its row and its copy end here. */
static uint32_t end_of_run(const struct point_maker *maker, const struct block *block)
{
    const struct source_map *map = maker->selection->map;
    uint32_t row = map->rows[maker->cursor.row].address,
             span = map->spans[maker->cursor.span].address;
    uint32_t end = row < span ? row : span;
    if (maker->next_vanished < arrlenu(map->vanished) &&
        map->vanished[maker->next_vanished].address < end)
        end = map->vanished[maker->next_vanished].address;
    return end >= block->end ? block->end : code_next(maker->code, maker->extent, end - 1);
}

/* A nop is a line's code if the compiler gave it a row, as gcc does for "break" or "}". */
static bool is_deliberate_nop(const struct point_maker *maker, const struct block *block,
                              uint32_t address)
{
    struct mark mark = *code_mark(maker->code, address);
    if (!block->is_code || mark.flow != FLOW_NOP || !maker->cursor.row)
        return false;
    const struct source_row *row = &maker->selection->map->rows[maker->cursor.row - 1];
    return row->address == address &&
           (mark.site != SITE_UNSAFE || (row->is_statement && !block->is_filler));
}

static bool is_padding(const struct point_maker *maker, const struct block *block, uint32_t address,
                       uint32_t end)
{
    if (is_deliberate_nop(maker, block, address))
        return false;
    while (address < end && code_mark(maker->code, address)->flow == FLOW_NOP)
        address = code_next(maker->code, maker->extent, address);
    return address == end || block->is_filler;
}

void points_enter(struct point_maker *maker, const struct extent *extent)
{
    maker->extent = extent;
    maker->cursor.map = maker->selection->map;
    source_cursor_enter(&maker->cursor, extent->start);
}

uint32_t points_add(struct point_maker *maker, struct block *block)
{
    maker->previous_first_point = maker->first_point;
    maker->first_point = block->first_point = arrlenu(maker->selection->layout->points);
    uint32_t last_line_start = block->start, previous_copy = LAYOUT_NONE;
    for (uint32_t address = block->start, end; address < block->end; address = end) {
        size_t first_row = maker->cursor.row;
        source_cursor_advance(&maker->cursor, address);
        add_vanished_copies(maker, address);
        end = end_of_run(maker, block);
        uint32_t copy = source_cursor_copy(&maker->cursor), kept = nearest_kept(maker, copy);
        if (is_padding(maker, block, address, end))
            continue;
        last_line_start = address;
        if (kept == LAYOUT_NONE)
            continue;
        if (maker->level == LEVEL_FUNCTION) {
            add_point(maker, address, end - address, kept, nowhere);
            continue;
        }
        if (starts_statement(maker, first_row) && take(previous_copy, copy) != copy)
            add_call_lines(maker, address, copy);
        add_empty_statements(maker, block, address, kept, first_row);
        add_point(maker, address, end - address, kept, place_of(maker, copy, kept));
    }
    block->point_count = arrlenu(maker->selection->layout->points) - block->first_point;
    return last_line_start;
}
