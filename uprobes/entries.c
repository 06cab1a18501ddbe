/* Function entries, which in Go lie past the check for stack space. */
#include "uprobes/entries.h"

#include "base/search.h"
#include "uprobes/blocks.h"

static uint32_t last_instruction(const struct code *code, const struct block *block)
{
    return code_previous(code, block->end);
}

static enum flow exit_of(const struct code *code, const struct block *block)
{
    return code_mark(code, last_instruction(code, block))->flow;
}

/* Go grows the stack by a call, after which it runs the function again from its start. */
static bool grows_stack(const struct code *code, const struct extent *extent, uint32_t address)
{
    if (address <= extent->start || address >= extent->end)
        return false;
    struct block call = block_at(code, extent, address);
    if (exit_of(code, &call) != FLOW_CALL || call.end == extent->end)
        return false;
    struct block restart = block_at(code, extent, call.end);
    return exit_of(code, &restart) == FLOW_JUMP &&
           code_target(code, last_instruction(code, &restart)) == extent->start;
}

static bool is_stack_check(const struct code *code, const struct extent *extent,
                           const struct block *block)
{
    return block->end < extent->end && exit_of(code, block) == FLOW_BRANCH &&
           grows_stack(code, extent, code_target(code, last_instruction(code, block)));
}

static bool is_loop_head(const struct code *code, const struct extent *extent, uint32_t address)
{
    size_t index = array_lower_bound(code->edges, from, extent->start);
    for (; index < arrlenu(code->edges) && code->edges[index].from < extent->end; index++)
        if (code->edges[index].to == address &&
            code_mark(code, code->edges[index].from)->flow != FLOW_CALL)
            return true;
    return false;
}

uint32_t entry_site(const struct code *code, const struct extent *extent, bool is_go)
{
    struct block block = block_at(code, extent, extent->start);
    while (is_go && is_stack_check(code, extent, &block))
        block = block_at(code, extent, block.end);
    while (block.is_code && !is_loop_head(code, extent, block.start)) {
        uint32_t site = block_early_site(code, &block);
        if (site || block.end == extent->end || flow_ends_block(exit_of(code, &block)))
            return site;
        block = block_at(code, extent, block.end);
    }
    return 0;
}
