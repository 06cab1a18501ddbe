/* A .NET assembly and then its PDB or Mono symbols: read, planned, and each method rewritten. */
#include "tests/fuzz/fuzz.h"
#include "user/runtimes/inside/rewrite.h"
#include "user/runtimes/plan.h"

static void read_lines(struct managed_lines *lines, const struct assembly *assembly,
                       struct reader symbols)
{
    struct error error;
    if (managed_lines_find(lines, assembly, -1, NULL, &error) == 0 && lines->methods)
        return;
    for (int is_mono = 0; is_mono < 2 && !lines->methods; is_mono++) {
        lines->methods =
            memory_allocate(assembly_method_count(assembly) + 1, sizeof(*lines->methods));
        if ((is_mono ? mono_symbols_read : portable_pdb_read)(lines, assembly, symbols))
            managed_lines_deinit(lines);
    }
}

/* The runtime would run this, so it must decode to its end, and every jump must stay inside it. */
static void check_rewritten(const struct rewritten *rewritten)
{
    struct cil_body body;
    bool is_sound = cil_read_body(&body, reader_make(rewritten->body, rewritten->size));
    assert(is_sound);
    size_t end = 0;
    cil_each(instruction, &body) {
        for (uint32_t path = 1; path <= instruction.target_count; path++)
            assert(cil_target(&instruction, path) <= reader_left(&body.code));
        end = instruction.end;
    }
    assert(end == reader_left(&body.code));
}

static void rewrite(const struct assembly *assembly, const struct managed_plan *plan, bool counts)
{
    SCOPED_MEMORY uint64_t *counters = memory_allocate(arrlenu(plan->slots), sizeof(*counters));
    struct tracked tracked = {.counters = counters};
    for (int list = 0; list < LIST_COUNT; list++) {
        array_each(point, plan->lists[list])
            assert(point->slot < arrlenu(plan->slots));
        tracked.lists[list] = (struct point_list){plan->lists[list], arrlenu(plan->lists[list])};
    }
    array_each(method, plan->lists[LIST_METHODS]) {
        uint32_t row = method->token - (TABLE_METHOD << TOKEN_TABLE_SHIFT);
        struct rewrite_options options = {&tracked, method, counts, NULL};
        SCOPED(rewritten_deinit) struct rewritten rewritten = {0};
        if (rewrite_method(&rewritten, assembly_find_body(assembly, row), &options))
            check_rewritten(&rewritten);
    }
}

static void check_plan(const struct managed_plan *plan)
{
    const struct layout *layout = &plan->common.layout;
    fuzz_check_layout(layout);
    array_each(slot, plan->slots) {
        assert(slot->point == LAYOUT_NONE || slot->point < arrlenu(layout->points));
        assert(slot->edge == LAYOUT_NONE || slot->edge < arrlenu(layout->edges));
        assert(slot->called == LAYOUT_NONE || slot->called < arrlenu(layout->methods));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size), file = fuzz_part(&input);
    struct assembly assembly;
    struct error error;
    assembly_extent(file);
    if (assembly_init(&assembly, file, "/input.dll", &error))
        return 0;
    SCOPED(managed_lines_deinit) struct managed_lines lines = {0};
    read_lines(&lines, &assembly, input);
    struct managed_plan_options options = {.level = size % 8 == 1 ? LEVEL_FUNCTION : LEVEL_LINE,
                                           .filter = &(struct plan_filter){0},
                                           .branches = true,
                                           .counts = size % 2};
    SCOPED(managed_plan_deinit) struct managed_plan plan = {0};
    if (managed_plan_init(&plan, &assembly, &lines, &options, &error) == 0) {
        check_plan(&plan);
        rewrite(&assembly, &plan, options.counts);
    }
    return 0;
}
