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

/* Says that a line ran, unless an earlier point of the block says so already. */
static void add_statement(struct point_maker *maker, uint32_t address, uint32_t copy,
                          struct source_place place)
{
    if (!place.line)
        return;
    const struct layout_point *points = maker->selection->layout->points;
    size_t count = arrlenu(points);
    for (size_t i = count; i > maker->first_point && count - i < LOOK_BACK; i--)
        if (same_place(&points[i - 1], place))
            return;
    add_point(maker, address, 0, copy, place);
}

/* Code that was inlined ran on behalf of the line that called it, at each level. */
static void add_call_lines(struct point_maker *maker, uint32_t address, uint32_t copy)
{
    const struct source_copy *inlined = &maker->selection->map->copies[copy];
    if (inlined->parent == LAYOUT_NONE)
        return;
    add_call_lines(maker, address, inlined->parent);
    if (nearest_kept(maker, inlined->parent) == inlined->parent)
        add_statement(maker, address, inlined->parent,
                      selection_place(maker->selection, inlined->call));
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

/* The rows that were passed on the way to an instruction, but for the last, have none. */
static void add_passed_rows(struct point_maker *maker, uint32_t address, uint32_t kept,
                            size_t first)
{
    const struct source_row *rows = maker->selection->map->rows;
    for (size_t i = first; i + 1 < maker->cursor.row; i++) {
        struct source_place place = source_row_place(&rows[i]);
        if (rows[i].address == address && rows[i].is_statement)
            add_statement(maker, address, owner_of(maker, kept, place),
                          selection_row(maker->selection, place));
    }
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
    return selection_place(maker->selection, map->copies[copy].call);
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

/* Alignment is no line's code, but a compiler gives "break" or "}" a nop and a row of its own. */
static bool is_mere_filler(const struct point_maker *maker, const struct block *block,
                           uint32_t address, uint32_t end)
{
    const struct source_row *row =
        maker->cursor.row ? &maker->selection->map->rows[maker->cursor.row - 1] : NULL;
    struct mark first = *code_mark(maker->code, address);
    if (first.flow != FLOW_NOP && !block->is_filler)
        return false;
    if (block->is_code && first.flow == FLOW_NOP && row && row->address == address &&
        (first.site != SITE_UNSAFE || (row->is_statement && !block->is_filler)))
        return false;
    while (address < end && flow_is_filler(code_mark(maker->code, address)->flow))
        address = code_next(maker->code, maker->extent, address);
    return address == end &&
           (block->is_filler ||
            code_mark(maker->code, code_previous(maker->code, end))->flow == FLOW_NOP);
}

void points_enter(struct point_maker *maker, const struct extent *extent)
{
    maker->extent = extent;
    maker->cursor.map = maker->selection->map;
    source_cursor_enter(&maker->cursor, extent->start);
}

uint32_t points_add(struct point_maker *maker, struct block *block)
{
    maker->first_point = block->first_point = arrlenu(maker->selection->layout->points);
    uint32_t last_line_start = block->start, previous_copy = LAYOUT_NONE;
    for (uint32_t address = block->start, end; address < block->end; address = end) {
        size_t first_row = maker->cursor.row;
        source_cursor_advance(&maker->cursor, address);
        add_vanished_copies(maker, address);
        end = end_of_run(maker, block);
        uint32_t copy = source_cursor_copy(&maker->cursor), kept = nearest_kept(maker, copy);
        if (is_mere_filler(maker, block, address, end))
            continue;
        last_line_start = address;
        if (kept == LAYOUT_NONE)
            continue;
        if (maker->level == LEVEL_FUNCTION) {
            add_point(maker, address, end - address, kept, nowhere);
            continue;
        }
        if (take(previous_copy, copy) != copy)
            add_call_lines(maker, address, copy);
        if (address != block->start || !block->is_joined)
            add_passed_rows(maker, address, kept, first_row);
        add_point(maker, address, end - address, kept, place_of(maker, copy, kept));
    }
    block->point_count = arrlenu(maker->selection->layout->points) - block->first_point;
    return last_line_start;
}
