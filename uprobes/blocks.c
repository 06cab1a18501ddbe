/* Cuts extents into basic blocks, and finds the sites in them. */
#include "uprobes/blocks.h"

static bool follows_code(const struct code *code, const struct extent *extent, uint32_t address)
{
    if (address == extent->start)
        return false;
    struct mark before = *code_mark(code, code_previous(code, address));
    return before.is_reached && flow_reaches_next(before.flow);
}

struct block block_at(const struct code *code, const struct extent *extent, uint32_t address)
{
    struct mark first = *code_mark(code, address);
    bool is_broken = code_part(code, extent)->is_broken;
    struct block block = {.start = address,
                          .is_code = first.is_reached && !is_broken,
                          .is_filler = true,
                          .is_joined = first.is_target && follows_code(code, extent, address)};
    for (struct mark mark = first;;) {
        /* A trap that is jumped to is a statement, such as __builtin_trap(). */
        bool is_statement = mark.flow == FLOW_TRAP && block.is_code && first.is_target;
        block.is_filler &= flow_is_filler(mark.flow) && !is_statement;
        address = code_next(code, extent, address);
        if (address == extent->end || (block.is_code && flow_ends_block(mark.flow)))
            break;
        mark = *code_mark(code, address);
        if (!is_broken && (block.is_code ? mark.is_target : mark.is_reached))
            break;
    }
    block.end = address;
    return block;
}

uint32_t block_late_site(const struct code *code, const struct block *block, uint32_t preferred)
{
    uint32_t last_safe = 0;
    for (uint32_t address = block->end;
         address > block->start && !(last_safe && address <= preferred);) {
        address = code_previous(code, address);
        enum site site = code_mark(code, address)->site;
        if (site == SITE_EMULATED && address >= preferred)
            return address;
        if (site != SITE_UNSAFE && !last_safe)
            last_safe = address;
    }
    return last_safe;
}

uint32_t block_early_site(const struct code *code, const struct block *block)
{
    uint32_t best = 0;
    enum site best_site = SITE_UNSAFE;
    for (uint32_t address = block->start; address < block->end; address++)
        if (code_mark(code, address)->site > best_site) {
            best = address;
            best_site = code_mark(code, address)->site;
        }
    return best;
}
