/*
 * A block is spare when every block that can run just before it has a probe and holds code of each
 * of its scopes. The first block of a scope that ever runs is then not spare.
 */
#include "uprobes/essentials.h"

#include "base/search.h"

/* Pairs of points to compare before giving up, which only costs a probe. */
#define COMPARISON_LIMIT 4096

static struct block *find_block(struct block *blocks, uint32_t address)
{
    size_t index = array_lower_bound(blocks, end, address + 1);
    return index < arrlenu(blocks) && blocks[index].start <= address ? &blocks[index] : NULL;
}

static bool proves_scope(const struct layout *layout, const struct block *block, uint32_t wanted)
{
    for (uint32_t i = 0; i < block->point_count; i++) {
        uint32_t scope = layout->points[block->first_point + i].scope;
        while (scope != LAYOUT_NONE && scope > wanted)
            scope = layout->scopes[scope].parent;
        if (scope == wanted)
            return true;
    }
    return false;
}

static void consider_edge(const struct layout *layout, const struct block *from, struct block *to)
{
    if (!from || !from->site || (uint64_t)from->point_count * to->point_count > COMPARISON_LIMIT)
        to->is_essential = true;
    for (uint32_t i = 0; i < to->point_count && !to->is_essential; i++)
        to->is_essential = !proves_scope(layout, from, layout->points[to->first_point + i].scope);
}

/* Whatever leads here is in the same function, but need not be in the same inlined copy. */
static void consider_hidden_edge(const struct layout *layout, const struct block *entry,
                                 struct block *to)
{
    for (uint32_t i = 0; i < to->point_count; i++)
        to->is_essential |=
            layout->scopes[layout->points[to->first_point + i].scope].parent != LAYOUT_NONE;
    consider_edge(layout, entry, to);
}

static void consider_fall_through(struct block *blocks, const struct code *code,
                                  const struct layout *layout, struct block *block, bool is_go)
{
    const struct extent *extent = extent_find(code->extents->all, block->start);
    if (block->start == extent->start) {
        block->is_essential |= !extent->is_fragment || !strstr(extent->name, ".cold");
        return;
    }
    if (code_part(code, extent)->is_split)
        consider_hidden_edge(layout, find_block(blocks, extent->start), block);
    uint32_t before = code_previous(code, block->start);
    while (before > extent->start && !find_block(blocks, before) &&
           code_mark(code, before)->flow == FLOW_NOP && !code_mark(code, before)->is_target)
        before = code_previous(code, before);
    struct mark mark = *code_mark(code, before);
    if (mark.is_reached && flow_reaches_next(mark.flow))
        consider_edge(layout, find_block(blocks, before), block);
    /* Where a goroutine is parked cannot be seen, so all places where it may wake up are watched.
     */
    block->is_essential |= is_go && mark.flow == FLOW_CALL;
}

void essentials_mark(struct block *blocks, const struct code *code, const struct layout *layout,
                     bool is_go)
{
    array_each(block, blocks)
        consider_fall_through(blocks, code, layout, block, is_go);
    array_each(edge, code->edges) {
        struct block *to = find_block(blocks, edge->to);
        if (!to || to->is_essential)
            continue;
        to->is_essential = is_go && edge->to <= edge->from;
        consider_edge(layout, find_block(blocks, edge->from), to);
    }
    array_each(address, code->hidden_targets) {
        struct block *to = find_block(blocks, *address);
        if (to)
            consider_hidden_edge(
                layout, find_block(blocks, extent_find(code->extents->all, *address)->start), to);
    }
}
