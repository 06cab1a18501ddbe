/* Plans a module: reads its source map and its code side by side, then places the probes. */
#include "uprobes/plan.h"

#include <pthread.h>

#include "base/search.h"
#include "uprobes/branches.h"
#include "uprobes/calls.h"
#include "uprobes/entries.h"
#include "uprobes/essentials.h"
#include "uprobes/patches.h"
#include "uprobes/points.h"
#include "uprobes/reach.h"
#include "uprobes/terms.h"

struct planner {
    struct plan *plan;
    struct binary *binary;
    const char *name; /* of the binary, for messages */
    struct patience patience;
    struct extents extents;
    struct code code;
    struct source_map map;
    struct selection selection;
    struct block *blocks; /* those that have points */
    struct function_start *starts;
    bool is_go;
};

static void planner_deinit(struct planner *planner)
{
    arrfree(planner->blocks);
    arrfree(planner->starts);
    selection_deinit(&planner->selection);
    source_map_deinit(&planner->map);
    code_deinit(&planner->code);
    extents_deinit(&planner->extents);
}

static void *read_code(void *argument)
{
    struct planner *planner = argument;
    code_init(&planner->code, planner->binary, &planner->extents, &planner->patience);
    reach_follow(&planner->code);
    return NULL;
}

/* Decoding needs only the file's bytes, so it runs beside libdw, which serves one thread. */
static int read_program(struct planner *planner, struct error *error)
{
    extents_init(&planner->extents, planner->binary);
    binary_dwarf(planner->binary); /* changes section headers, which the other thread reads */
    pthread_t thread;
    bool has_thread = pthread_create(&thread, NULL, read_code, planner) == 0;
    int result = source_map_init(&planner->map, planner->binary, &planner->extents,
                                 &planner->patience, error);
    if (has_thread)
        pthread_join(thread, NULL);
    if (result)
        return result;
    if (!has_thread || planner->map.new_extents) {
        code_deinit(&planner->code);
        extents_add(&planner->extents, planner->map.new_extents);
        read_code(planner);
    }
    return 0;
}

static uint32_t offset_of(const struct planner *planner, uint32_t address)
{
    uint64_t offset = 0;
    binary_offset_of_address(planner->binary, address, &offset);
    return offset;
}

static void add_entry(struct planner *planner, const struct extent *extent)
{
    struct source_cursor cursor = {.map = &planner->map};
    source_cursor_enter(&cursor, extent->start);
    uint32_t copy = source_cursor_copy(&cursor);
    while (copy != LAYOUT_NONE && !planner->map.copies[copy].entry)
        copy = planner->map.copies[copy].parent;
    if (copy == LAYOUT_NONE || planner->map.copies[copy].entry != extent->start ||
        planner->selection.copies[copy].nearest_kept != copy)
        return;
    uint32_t site = extent->is_fragment ? 0 : entry_site(&planner->code, extent, planner->is_go);
    uint32_t scope =
        site ? selection_scope(&planner->selection, copy) : planner->selection.copies[copy].scope;
    if (scope != LAYOUT_NONE)
        arrput(planner->starts,
               ((struct function_start){extent - planner->extents.all, site, scope}));
    if (!site)
        return;
    struct plan_entry entry = {offset_of(planner, site),
                               planner->plan->layout.scopes[scope].method};
    arrput(planner->plan->entries, entry);
}

static void add_blocks(struct planner *planner, struct point_maker *maker,
                       const struct extent *extent)
{
    const struct code *code = &planner->code;
    points_enter(maker, extent);
    for (uint32_t address = extent->start; address < extent->end;) {
        struct block block = block_at(code, extent, address);
        uint32_t last_line = points_add(maker, &block);
        address = block.end;
        if (!block.point_count)
            continue;
        /* An unknown jump may land anywhere in a line, so nothing may come after the site. */
        if (block.is_code)
            block.site = block_late_site(code, &block,
                                         code_part(code, extent)->is_split ? block.end : last_line);
        arrput(planner->blocks, block);
    }
}

static void add_functions(struct planner *planner)
{
    struct point_maker maker = {&planner->code, &planner->selection, planner->plan->level,
                                .extent = NULL};
    array_each(extent, planner->extents.all) {
        if (patience_is_over_at(&planner->patience, extent - planner->extents.all))
            return;
        add_blocks(planner, &maker, extent);
        add_entry(planner, extent);
    }
}

/* Points of a spare block tell nothing of their own, so they are dropped if it cannot be probed. */
static void add_probes(struct planner *planner)
{
    struct plan *plan = planner->plan;
    struct layout_point *points = plan->layout.points;
    uint32_t function_end = 0;
    arrsetcap(plan->states, arrlenu(points));
    arrsetcap(plan->probes, arrlenu(planner->blocks));
    array_each(block, planner->blocks) {
        bool is_spare = plan->level == LEVEL_FUNCTION && !block->is_essential;
        if (is_spare && !block->site)
            continue;
        uint32_t first = arrlenu(plan->states), count = block->point_count;
        enum point_state reason = block->is_code ? POINT_NO_SAFE_SITE : POINT_UNDECODABLE;
        memmove(points + first, points + block->first_point, count * sizeof(*points));
        memset(arraddnptr(plan->states, count), block->site ? POINT_NOT_HIT : reason, count);
        if (!block->site)
            continue;
        uint32_t flags = is_spare ? PROBE_SPARE : 0;
        if (block->start >= function_end) {
            flags |= PROBE_STARTS_FUNCTION;
            function_end = extent_find(planner->extents.all, block->start)->end;
        }
        arrput(plan->probes,
               ((struct plan_probe){offset_of(planner, block->site), first, count, flags, {0}}));
    }
    array_truncate(points, arrlenu(plan->states));
}

static void add_tallies(struct planner *planner, const struct plan_options *options)
{
    struct plan *plan = planner->plan;
    bool has_lines = plan->level == LEVEL_LINE;
    SCOPED(graph_deinit) struct graph graph;
    graph_init(&graph, &planner->code, plan);
    if (options->branches && has_lines)
        branches_plan(plan, &graph, planner->binary, &planner->selection);
    if (options->counts)
        calls_plan(plan, &graph, planner->starts);
    array_each(probe, plan->probes)
        probe->flags |= options->counts && has_lines ? PROBE_COUNTED : 0;
    terms_finish(plan);
    if (!planner->is_go)
        patches_plan(plan, &graph, planner->binary);
}

static void add_notes(struct planner *planner)
{
    char ***notes = &planner->plan->notes;
    const char *name = planner->name, *problem = binary_debug_problem(planner->binary);
    if (!planner->selection.has_lines)
        arrput(*notes,
               string_format("%s: functions only, as %s; for lines, build with -g, install its "
                             "debug package or give --debug-dir",
                             name, problem ?: "it has no debug information"));
    if (planner->map.missing_split_file)
        arrput(*notes,
               string_format("%s: inlined functions are not told apart, as %s is missing; give "
                             "its folder with --debug-dir",
                             name, planner->map.missing_split_file));
    size_t count = planner->selection.undescribed;
    if (count)
        arrput(*notes,
               string_format("%s: left out %zu function%s without debug information; "
                             "--function '*' adds %s",
                             name, count, count == 1 ? "" : "s", count == 1 ? "it" : "them"));
}

static int explain_emptiness(const struct planner *planner, struct error *error)
{
    const struct plan_filter *filter = planner->selection.filter;
    const char *path = binary_options(planner->binary)->path;
    if (!arrlenu(planner->extents.all))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s has no symbols or unwind tables to find functions by: install its debug "
                    "package or give --debug-dir",
                    path);
    if (planner->blocks)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "the selected code of %s has no instruction that is safe to probe", path);
    if (arrlenu(filter->includes) && !planner->map.files)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s has no debug information for --include to match: use --function", path);
    if (arrlenu(filter->includes) || arrlenu(filter->excludes) || arrlenu(filter->functions))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "the filters match nothing in %s: check --include, --exclude and --function",
                    path);
    return fail(error, ERROR_NOTHING_TO_TRACE,
                "%s holds only code from its toolchain: --include '*' or --function '*' adds that",
                path);
}

/* Linkers lay code out in the file as they do in memory. */
static bool is_in_offset_order(const struct planner *planner)
{
    uint64_t end = 0;
    array_each(region, planner->extents.regions) {
        uint64_t offset = 0;
        binary_offset_of_address(planner->binary, region->start, &offset);
        if (offset < take(end, offset + (region->end - region->start)) || end > UINT32_MAX)
            return false;
    }
    return true;
}

static int make_plan(struct planner *planner, const struct plan_options *options,
                     struct error *error)
{
    struct plan *plan = planner->plan;
    if (read_program(planner, error))
        return -1;
    if (!is_in_offset_order(planner))
        return fail(error, ERROR_BAD_INPUT,
                    "%s is corrupt: its code sections overlap or are out of order",
                    binary_options(planner->binary)->path);
    if (!patience_is_over(&planner->patience)) {
        reach_complete(&planner->code, &planner->map);
        selection_init(&planner->selection, &planner->map, options->filter, &plan->layout);
        plan->level = planner->selection.has_lines ? options->level : LEVEL_FUNCTION;
        planner->is_go = planner->selection.toolchain.go_root;
        add_functions(planner);
    }
    if (patience_is_over(&planner->patience))
        return fail(error, ERROR_TIMED_OUT, "time ran out while reading %s; raise --timeout",
                    binary_options(planner->binary)->path);
    if (plan->level == LEVEL_FUNCTION)
        essentials_mark(planner->blocks, &planner->code, &plan->layout, planner->is_go);
    add_probes(planner);
    if (arrlenu(plan->probes) && (options->branches || options->counts))
        add_tallies(planner, options);
    add_notes(planner);
    plan->has_other_inputs = planner->map.is_split || binary_debug_problem(planner->binary);
    return arrlenu(plan->probes) ? 0 : explain_emptiness(planner, error);
}

int plan_init(struct plan *plan, struct binary *binary, const struct plan_options *options,
              struct error *error)
{
    *plan = (struct plan){0};
    SCOPED(planner_deinit)
    struct planner planner = {
        .plan = plan,
        .binary = binary,
        .name = basename(binary_options(binary)->path),
        .patience = {options->deadline, options->cancelled, options->context,
                     binary_allowance(binary)},
    };
    int status = make_plan(&planner, options, error);
    if (binary_check(binary, error) == 0 && status == 0)
        return 0;
    plan_deinit(plan);
    return -1;
}

void plan_deinit(struct plan *plan)
{
    layout_deinit(&plan->layout);
    arrfree(plan->states);
    arrfree(plan->probes);
    arrfree(plan->entries);
    arrfree(plan->outcomes);
    arrfree(plan->edge_terms);
    arrfree(plan->call_terms);
    arrfree(plan->stub_blocks);
    strings_free(take(plan->notes, NULL));
}
