/*
 * A run is a sequence of blocks that can be entered only at its start. A patch there makes the rest
 * of it dead, and no patch reaches beyond its run. So the code is sound with any pages of it
 * patched, as when covtrace is killed at this work, and a jump that nobody knew of does no harm.
 *
 * A run with no room for a jump gets a short one, to a trampoline in the dead bytes of a run
 * nearby. Failing that, the stub takes over its call. Failing that too, it stays under its uprobes.
 */
#include "uprobes/patches.h"

#include "base/search.h"
#include "symbolize/unwind_table.h"
#include "uprobes/movable.h"
#include "uprobes/stubs/block.h"

enum {
    PAGE = 4096,
    SHORT_REACH = 127,
    ROUND_LIMIT = 16,
};

struct run {
    struct node *first, *last;
    uint32_t end; /* of the bytes that are dead once it is patched, padding included */
    uint32_t used, trampoline;
    bool is_entered, makes_call, stays;
};

struct patcher {
    const struct graph *graph;
    struct decoder *decoder;
    struct unwind_row *rows;
    uint32_t bias;
    struct run *runs; /* of one extent */
};

static struct instruction decode_at(const struct patcher *patcher, uint32_t address)
{
    return decoder_decode(patcher->decoder, binary_bytes_at(patcher->graph->code->binary, address),
                          address);
}

static bool ends_in_place(const struct node *node)
{
    return node->flow == FLOW_CALL || node->flow == FLOW_TRAP;
}

static uint32_t room_end(const struct run *run)
{
    return ends_in_place(run->last) && !run->makes_call ? run->last->last : run->end;
}

/* Alignment between functions belongs to nobody. */
static uint32_t skip_padding(const struct patcher *patcher, const struct extent *extent)
{
    const struct extent *all = patcher->graph->code->extents->all;
    uint32_t limit = extent == &arrlast(all) ? extent->end : extent[1].start, end = extent->end;
    while (end < extent->end + STUB_JUMP_SIZE) {
        struct instruction filler = decode_at(patcher, end);
        if (!filler.is_padding || end + filler.length > limit)
            break;
        end += filler.length;
    }
    return end;
}

static void find_runs(struct patcher *patcher, const struct extent *extent)
{
    array_clear(patcher->runs);
    each_node(node, patcher->graph, extent) {
        struct run *run = arrlenu(patcher->runs) ? &arrlast(patcher->runs) : NULL;
        bool adjoins = run && run->end == node->start && !ends_in_place(run->last);
        if (!node->is_code) {
            if (adjoins && node->is_filler && !node->is_entered)
                run->end = node->end;
        } else if (adjoins && node->ways == 1 && !node->is_entered &&
                   graph_previous(patcher->graph, node)) {
            run->last = node;
            run->end = node->end;
        } else {
            /* arrput() grows the array first, and `run` points into it. */
            bool is_entered = node->is_entered || (run && run->last->flow == FLOW_TRAP);
            arrput(patcher->runs, ((struct run){node, node, node->end, .is_entered = is_entered}));
        }
    }
    struct run *last = &arrlast(patcher->runs);
    if (last->end == extent->end && !flow_reaches_next(last->last->flow) &&
        !ends_in_place(last->last))
        last->end = skip_padding(patcher, extent);
}

/* An unwinder that finds a thread on a trampoline reads the rule for the trampoline's address. */
static bool unwind_alike(const struct patcher *patcher, uint32_t one, uint32_t other)
{
    const struct unwind_row *rows = patcher->rows;
    const struct unwind_row *left =
        &rows[array_lower_bound(rows, start, one + patcher->bias + 1) - 1];
    const struct unwind_row *right =
        &rows[array_lower_bound(rows, start, other + patcher->bias + 1) - 1];
    return left->rule == right->rule && left->base == right->base && left->offset == right->offset;
}

static bool borrow_from(const struct patcher *patcher, struct run *run, struct run *donor)
{
    uint32_t start = run->first->start;
    if (donor->stays || donor->first->start / PAGE != start / PAGE)
        return false;
    for (uint32_t place = donor->first->start + (donor->used ?: STUB_JUMP_SIZE);
         place + STUB_JUMP_SIZE <= room_end(donor) && place <= start + SHORT_REACH; place++) {
        int64_t distance = (int64_t)place - start - STUB_SHORT_JUMP_SIZE;
        if (distance < -SHORT_REACH || (uint8_t)distance == BREAKPOINT ||
            (place + STUB_JUMP_SIZE - 1) / PAGE != start / PAGE ||
            !unwind_alike(patcher, start, place))
            continue;
        run->trampoline = place;
        donor->used = place + STUB_JUMP_SIZE - donor->first->start;
        return true;
    }
    return false;
}

static bool borrow(const struct patcher *patcher, struct run *run)
{
    struct run *donor = run;
    while (donor > patcher->runs && donor[-1].end + SHORT_REACH > run->first->start)
        donor--;
    for (;
         donor <= &arrlast(patcher->runs) && donor->first->start < run->first->start + SHORT_REACH;
         donor++)
        if (borrow_from(patcher, run, donor))
            return true;
    return false;
}

static void enter(struct patcher *patcher, uint32_t address)
{
    size_t index = array_lower_bound(patcher->runs, first->start, address);
    if (index < arrlenu(patcher->runs) && patcher->runs[index].first->start == address)
        patcher->runs[index].is_entered = true;
}

static void make_room(struct patcher *patcher, struct run *run)
{
    if (!run->makes_call && run->last->flow == FLOW_CALL &&
        decode_at(patcher, run->last->last).is_movable_call) {
        run->makes_call = true;
        return;
    }
    run->stays = true;
    for (const struct node *node = run->first; node <= run->last; node++)
        enter(patcher, node->target);
    if (flow_reaches_next(run->last->flow))
        enter(patcher, run->last->end);
}

/* Returns whether every run that is entered has its patch. */
static bool place_patches(struct patcher *patcher)
{
    array_each(run, patcher->runs)
        run->used = run->trampoline = 0;
    bool is_settled = true;
    array_each(run, patcher->runs) {
        uint32_t room = room_end(run) - run->first->start;
        if (!run->is_entered || run->stays || room >= STUB_JUMP_SIZE ||
            (room >= STUB_SHORT_JUMP_SIZE && borrow(patcher, run)))
            continue;
        make_room(patcher, run);
        is_settled = false;
    }
    return is_settled;
}

static void list_blocks(const struct patcher *patcher, struct plan *plan)
{
    uint32_t flags = STUB_STARTS_FUNCTION, bias = patcher->bias;
    array_each(run, patcher->runs) {
        for (const struct node *node = run->first; !run->stays && node <= run->last; node++) {
            struct stub_block block = {node->start + bias, node->end + bias,
                                       .flags = take(flags, 0)};
            if (node->probe != LAYOUT_NONE)
                block.site = plan->probes[node->probe].offset;
            if (node == run->first && (run->is_entered || run->used))
                block.flags |= STUB_PATCHED;
            if (node == run->first && run->trampoline)
                block.trampoline = run->trampoline + bias;
            if (ends_in_place(node))
                block.flags |= run->makes_call ? STUB_MAKES_CALL : STUB_ENDS_IN_PLACE;
            arrput(plan->stub_blocks, block);
        }
    }
}

void patches_plan(struct plan *plan, const struct graph *graph, struct binary *binary)
{
    const struct extent *all = graph->code->extents->all;
    SCOPED_ARRAY struct unwind_row *rows = unwind_table_build(binary);
    SCOPED_MEMORY bool *is_movable = movable_find(plan, graph, binary);
    struct patcher patcher = {graph, decoder_new(false), rows, 0, NULL};
    array_each(extent, all) {
        if (!is_movable[extent - all])
            continue;
        patcher.bias = graph_offset_bias(graph, extent);
        find_runs(&patcher, extent);
        int round = 0;
        while (round < ROUND_LIMIT && !place_patches(&patcher))
            round++;
        if (round < ROUND_LIMIT)
            list_blocks(&patcher, plan);
    }
    arrfree(patcher.runs);
    decoder_free(patcher.decoder);
}
