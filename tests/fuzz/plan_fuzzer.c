/* Planning probes for an ELF file: its DWARF and symbols, and the recovery of blocks and tables. */
#include "base/clock.h"
#include "tests/fuzz/fuzz.h"
#include "uprobes/plan.h"

static void check_terms(const struct plan *plan, const struct plan_term *terms, size_t totals)
{
    array_each(term, terms) {
        assert(term->total < totals);
        assert(term->kind != TERM_POINT || term->source < arrlenu(plan->states));
        assert(term->kind != TERM_OUTCOME || term->source < arrlenu(plan->outcomes));
    }
}

/* These become writes to the target's code. */
static void check_stub_blocks(const struct stub_block *blocks, size_t file_size)
{
    array_each(block, blocks) {
        assert(block->start < block->end && block->end <= file_size);
        assert(block == blocks || block[-1].end <= block->start);
        assert(!block->site || (block->start <= block->site && block->site < block->end));
        assert(block->trampoline + STUB_JUMP_SIZE <= file_size);
    }
}

static void check_plan(const struct plan *plan, size_t file_size)
{
    fuzz_check_layout(&plan->layout);
    assert(arrlenu(plan->states) == arrlenu(plan->layout.points));
    array_each(probe, plan->probes) {
        assert(probe->offset < file_size);
        assert(probe == plan->probes || probe[-1].offset < probe->offset);
        assert(probe->first_point + probe->point_count <= arrlenu(plan->states));
    }
    check_terms(plan, plan->edge_terms, arrlenu(plan->layout.edges));
    check_terms(plan, plan->call_terms, arrlenu(plan->layout.methods));
    check_stub_blocks(plan->stub_blocks, file_size);
    array_each(outcome, plan->outcomes)
        assert(outcome->probe < arrlenu(plan->probes));
    array_each(entry, plan->entries)
        assert(entry->offset < file_size && entry->method < arrlenu(plan->layout.methods));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct binary *binary = fuzz_binary(data, size);
    if (!binary)
        return 0;
    struct plan_options options = {.level = size % 4 == 1 ? LEVEL_FUNCTION : LEVEL_LINE,
                                   .filter = &(struct plan_filter){0},
                                   .deadline = NEVER,
                                   .branches = size % 8 != 2,
                                   .counts = size % 16 != 4};
    struct plan plan = {0};
    struct error error;
    if (plan_init(&plan, binary, &options, &error) == 0)
        check_plan(&plan, size);
    plan_deinit(&plan);
    binary_close(binary);
    return 0;
}
