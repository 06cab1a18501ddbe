/* Follows control through decoded code. */
#include "uprobes/reach.h"

#include "base/search.h"

/* Marks a place that control reaches from elsewhere. Returns its extent if it is newly reached. */
static const struct extent *arrive(struct code *code, uint32_t address)
{
    if (address < code->start || address >= code->end)
        return NULL;
    struct mark *mark = code_mark(code, address);
    mark->is_target = true;
    return mark->is_reached ? NULL : extent_find(code->extents->all, address);
}

/* Marks instructions until control cannot go on to the next, and collects their targets. */
static void run_through(struct code *code, const struct extent *extent, uint32_t address,
                        uint32_t **pending)
{
    size_t edge = array_lower_bound(code->edges, from, address);
    for (; address < extent->end; address = code_next(code, extent, address)) {
        struct mark *mark = code_mark(code, address);
        if (mark->flow == FLOW_NONE || mark->flow == FLOW_INVALID) {
            code_part(code, extent)->is_broken = true;
            return;
        }
        if (mark->is_reached)
            return;
        mark->is_reached = true;
        if (edge < arrlenu(code->edges) && code->edges[edge].from == address)
            arrput(*pending, code->edges[edge++].to);
        if (!flow_reaches_next(mark->flow))
            return;
    }
}

static void reach_from(struct code *code, uint32_t address)
{
    SCOPED_ARRAY uint32_t *pending = NULL;
    for (;; address = arrpop(pending)) {
        const struct extent *extent = arrive(code, address);
        if (extent)
            run_through(code, extent, address, &pending);
        if (!arrlenu(pending))
            return;
    }
}

static void reach_hidden(struct code *code, uint32_t address)
{
    arrput(code->hidden_targets, address);
    reach_from(code, address);
}

static bool starts_instruction(const struct code *code, uint64_t address)
{
    if (address < code->start || address >= code->end)
        return false;
    enum flow flow = code_mark(code, address)->flow;
    return flow != FLOW_NONE && flow != FLOW_INVALID;
}

bool reach_is_table_target(const struct code *code, const struct extent *owner, uint64_t address)
{
    if (!starts_instruction(code, address))
        return false;
    if (address >= owner->start && address < owner->end)
        return true;
    const struct extent *other = extent_find(code->extents->all, address);
    return other->is_fragment || owner->is_fragment || !other->name;
}

uint64_t reach_table_entry(const struct code *code, uint64_t table, size_t index, bool is_relative)
{
    if (!is_relative)
        return relocations_pointer_at(code->relocations, code->binary, table + index * 8);
    struct reader bytes = binary_bytes_at(code->binary, table + index * 4);
    return table + reader_signed(&bytes, 4);
}

/*
 * No attempt is made to tie a table to its jump or to find its length: whatever a function with an
 * indirect jump refers to is read for as long as it leads to that function's instructions. Reading
 * too far costs a needless block boundary.
 */
static void follow_table(struct code *code, const struct extent *extent, uint32_t table,
                         bool is_relative)
{
    enum {
        HOLE_LIMIT = 256
    };
    for (size_t index = 0, holes = 0; index < TABLE_ENTRY_LIMIT; index++) {
        uint64_t target = reach_table_entry(code, table, index, is_relative);
        /* Impossible cases lead to the function's end, and sparse tables of labels hold NULL. */
        if ((target == extent->end || !target) && holes++ < HOLE_LIMIT)
            continue;
        if (target == table || !reach_is_table_target(code, extent, target))
            return;
        code_part(code, extent)->has_table |= target > extent->start && target < extent->end;
        reach_hidden(code, target);
    }
    code_part(code, extent)->has_gap = true;
}

static void follow_tables(struct code *code)
{
    array_each(reference, code->references) {
        if (patience_is_over_at(code->patience, reference - code->references))
            return;
        const struct extent *extent = extent_find(code->extents->all, reference->from);
        size_t known = arrlenu(code->hidden_targets);
        follow_table(code, extent, reference->to, true);
        follow_table(code, extent, reference->to, false);
        allowance_spend(binary_allowance(code->binary),
                        (arrlenu(code->hidden_targets) - known) * sizeof(*code->hidden_targets));
    }
}

void reach_follow(struct code *code)
{
    if (patience_is_over(code->patience))
        return;
    array_each(extent, code->extents->all)
        reach_from(code, extent->start);
    array_each(address, code->extents->resumptions)
        reach_hidden(code, *address);
    follow_tables(code);
    /* A label that is only stored in data starts a block, though that does not prove it code. */
    array_each(relocation, code->relocations)
        if (starts_instruction(code, relocation->target) &&
            !code_mark(code, relocation->target)->is_target) {
            code_mark(code, relocation->target)->is_target = true;
            arrput(code->hidden_targets, relocation->target);
        }
}

/* Line tables have rows for instructions and not for data. Returns whether there was a gap. */
static bool fill_gaps(struct code *code, const struct extent *extent, const struct source_map *map)
{
    bool has_gap = false, is_after_code = true, has_row = false;
    for (uint32_t address = extent->start; address < extent->end;
         address = code_next(code, extent, address)) {
        struct mark mark = *code_mark(code, address);
        if (mark.is_reached) {
            is_after_code = true;
            has_row = false;
            continue;
        }
        has_row = is_after_code && (has_row || source_map_has_row_at(map, address));
        if (flow_is_filler(mark.flow))
            continue;
        has_gap = true;
        if (has_row && mark.flow != FLOW_INVALID)
            reach_hidden(code, address);
        is_after_code = take(has_row, false);
    }
    return has_gap;
}

static void split_at_lines(struct code *code, const struct extent *extent,
                           const struct source_map *map)
{
    const struct source_row *row = &map->rows[array_lower_bound(map->rows, address, extent->start)];
    for (const struct source_row *last = row; row->address < extent->end; last = row++)
        if ((row->line != last->line || row->file != last->file) &&
            starts_instruction(code, row->address))
            code_mark(code, row->address)->is_target = true;
}

void reach_complete(struct code *code, const struct source_map *map)
{
    array_each(extent, code->extents->all) {
        struct part *part = code_part(code, extent);
        if (!part->has_indirect_jump)
            continue;
        part->has_gap |= fill_gaps(code, extent, map);
        part->is_split =
            part->has_gap || part->takes_own_address || (part->may_switch && !part->has_table);
        if (part->is_split)
            split_at_lines(code, extent, map);
    }
}
