/* Plans an assembly: a slot for each method's entry, each sequence point and each edge. */
#include "user/runtimes/plan.h"

#include "base/search.h"
#include "base/text.h"
#include "symbolize/ready_to_run.h"
#include "user/runtimes/branches.h"

enum {
    CODE_LIMIT = 256 << 20,
    METHOD_LIMIT = 1 << 20,
    NAMES_LIMIT = 256 << 20,
    NEVER_INLINED = 0x08,
};

/* A method as its author sees it, with its state machine. */
struct source_method {
    uint32_t file, line;
    uint32_t index; /* in the layout, or LAYOUT_NONE if it is left out */
    bool is_judged;
};

struct planner {
    struct managed_plan *plan;
    struct layout *layout;
    const struct assembly *assembly;
    const struct managed_lines *lines;
    const struct managed_plan_options *options;
    struct managed_names names;
    struct source_method *sources; /* by row */
    uint32_t *files;               /* for each of the symbols', its index in the layout, plus 1 */
    bool *kept_files;
    struct {
        char *key;
        bool value;
    } * names_in_use;
    size_t names_size;

    /* The method in hand. */
    uint32_t row, address, scope, entry;
    struct cil_body body;
};

bool managed_method_matches(char *const *globs, const struct layout_method *method)
{
    if (!globs)
        return false;
    SCOPED_MEMORY char *brief =
        string_format("%.*s", (int)strcspn(method->title, "("), method->title);
    return text_matches_any(globs, method->name) || text_matches_any(globs, method->title) ||
           text_matches_any(globs, brief);
}

static uint32_t file_in_layout(struct planner *planner, uint32_t file)
{
    if (!planner->files[file]) {
        struct layout_file copy = {.path = string_copy(planner->lines->files[file].path)};
        arrput(planner->layout->files, copy);
        planner->files[file] = arrlenu(planner->layout->files);
    }
    return planner->files[file] - 1;
}

static struct method_lines lines_of(const struct planner *planner, uint32_t row)
{
    return planner->lines->methods ? planner->lines->methods[row] : (struct method_lines){0};
}

/* A method lies at its first line that the filters keep. Tells whether it has one. */
static bool locate(struct planner *planner, uint32_t row)
{
    struct source_method *source = &planner->sources[managed_names_author(&planner->names, row)];
    struct method_lines lines = lines_of(planner, row);
    bool has_line = false;
    for (uint32_t index = lines.first; index < lines.first + lines.count; index++) {
        const struct sequence_point *point = &planner->lines->points[index];
        if (!point->line || !planner->kept_files[point->file])
            continue;
        has_line = true;
        if (!source->line || (point->file == source->file && point->line < source->line)) {
            source->file = point->file;
            source->line = point->line;
        }
    }
    return has_line;
}

/* The index in the layout of the method that `row` is the author's form of. */
static uint32_t choose(struct planner *planner, uint32_t row)
{
    struct source_method *source = &planner->sources[row];
    if (take(source->is_judged, true))
        return source->index;
    struct layout_method method = {managed_names_linkage(&planner->names, row),
                                   managed_names_title(&planner->names, row, source->line),
                                   LAYOUT_NONE, source->line};
    planner->names_size += strlen(method.name) + strlen(method.title);
    char *const *wanted = planner->options->filter->functions;
    if (wanted && !managed_method_matches(wanted, &method)) {
        free(method.name);
        free(method.title);
        return source->index = LAYOUT_NONE;
    }
    /* Overloads can differ in what a name leaves out, such as the type that they return. */
    if (shgeti(planner->names_in_use, method.name) >= 0)
        free(take(method.name, string_format("%s#%u", method.name, row)));
    shput(planner->names_in_use, method.name, true);
    if (source->line)
        method.file = file_in_layout(planner, source->file);
    source->index = arrlenu(planner->layout->methods);
    arrput(planner->layout->methods, method);
    arrput(planner->layout->scopes, ((struct layout_scope){source->index, LAYOUT_NONE}));
    return source->index;
}

static uint32_t add_slot(struct planner *planner, uint32_t point, uint32_t edge)
{
    arrput(planner->plan->slots, ((struct managed_slot){point, edge, LAYOUT_NONE, planner->entry}));
    return arrlenu(planner->plan->slots) - 1;
}

static void add_probe(struct planner *planner, enum managed_list list, uint32_t offset,
                      uint32_t path, uint32_t slot)
{
    struct managed_point probe = {METHOD_TOKEN_BASE + planner->row, {offset}, {path}, slot};
    arrput(planner->plan->lists[list], probe);
}

static uint32_t add_point(struct planner *planner, uint32_t offset, uint32_t end, uint32_t file,
                          uint32_t line, enum point_state state)
{
    struct layout_point point = {planner->address + offset, end - offset, planner->scope, file,
                                 line};
    arrput(planner->layout->points, point);
    arrput(planner->plan->common.states, state);
    return arrlenu(planner->layout->points) - 1;
}

/* The cases of a switch that lead to one place are one edge, and its default may be among them. */
static void add_edges(struct planner *planner, const struct cil_instruction *branch, uint32_t point)
{
    struct {
        uint32_t key, value;
    } *slots = NULL;
    for (uint32_t path = 0; path <= branch->target_count; path++) {
        uint32_t target = cil_target(branch, path);
        struct cil_instruction next;
        if (branch->opcode == CIL_SWITCH && cil_decode(&planner->body, target, &next) &&
            next.opcode == CIL_BR && !path)
            target = cil_target(&next, 1);
        if (branch->opcode != CIL_SWITCH || hmgeti(slots, target) < 0) {
            struct layout_edge edge = {point, planner->address + branch->offset,
                                       branch->opcode == CIL_SWITCH ? hmlenu(slots) : path,
                                       planner->address + target};
            uint32_t slot = add_slot(planner, LAYOUT_NONE, arrlenu(planner->layout->edges));
            arrput(planner->layout->edges, edge);
            hmput(slots, target, slot);
        }
        add_probe(planner, LIST_BRANCH_POINTS, branch->offset, path, hmget(slots, target));
    }
    hmfree(slots);
}

static bool is_kept(const struct planner *planner, const struct sequence_point *point)
{
    return point->line && planner->kept_files[point->file] &&
           point->offset < reader_left(&planner->body.code);
}

/* Returns the point, or LAYOUT_NONE for one that is hidden or left out. */
static uint32_t add_sequence_point(struct planner *planner, const struct sequence_point *point,
                                   const struct sequence_point *end, enum point_state state)
{
    uint32_t size = reader_left(&planner->body.code);
    if (!is_kept(planner, point))
        return LAYOUT_NONE;
    uint32_t index = add_point(planner, point->offset,
                               point + 1 < end && point[1].offset < size ? point[1].offset : size,
                               file_in_layout(planner, point->file), point->line, state);
    if (state == POINT_NOT_HIT)
        add_probe(planner, LIST_SEQUENCE_POINTS, point->offset, 0,
                  add_slot(planner, index, LAYOUT_NONE));
    return index;
}

static void add_lines(struct planner *planner, bool is_state_machine)
{
    struct method_lines lines = lines_of(planner, planner->row);
    const struct sequence_point *next = planner->lines->points + lines.first,
                                *end = next + lines.count;
    SCOPED(branch_judge_deinit) struct branch_judge judge;
    branch_judge_init(&judge, &planner->assembly->metadata, planner->body, is_state_machine);
    /* An optimised switch on a variable has no line. At the start, it counts for the first one. */
    const struct sequence_point *first = next;
    while (!first->line)
        first++;
    uint32_t current = is_kept(planner, first) ? arrlenu(planner->layout->points) : LAYOUT_NONE;
    cil_each(instruction, &planner->body) {
        bool starts_line = false;
        for (; next < end && next->offset < instruction.end; next++) {
            bool is_at_start = next->offset == instruction.offset;
            uint32_t point = add_sequence_point(planner, next, end,
                                                is_at_start ? POINT_NOT_HIT : POINT_NO_SAFE_SITE);
            starts_line |= next->line != 0;
            current = next->line ? point : current;
        }
        if (branch_judge_next(&judge, &instruction, starts_line) && current != LAYOUT_NONE &&
            planner->options->branches)
            add_edges(planner, &instruction, current);
    }
    for (; next < end; next++)
        add_sequence_point(planner, next, end, POINT_UNDECODABLE);
}

static uint32_t flags_of(const struct planner *planner)
{
    uint32_t implementation = metadata_cell(&planner->assembly->metadata, TABLE_METHOD,
                                            planner->row, METHOD_IMPLEMENTATION);
    return (managed_names_is_generic(&planner->names, planner->row) ? METHOD_IS_GENERIC : 0) |
           (implementation & NEVER_INLINED ? 0 : METHOD_MAY_BE_INLINED);
}

/* With symbols, what has no line is the compiler's, but for the stub that starts a state machine.
 */
static void add_method(struct planner *planner, bool is_readable)
{
    uint32_t author = managed_names_author(&planner->names, planner->row);
    bool is_author = author == planner->row, has_line = locate(planner, planner->row);
    bool is_wanted = planner->lines->methods
                         ? has_line || (is_author && planner->sources[author].line)
                         : !planner->options->filter->includes;
    if (!is_wanted || (planner->scope = choose(planner, author)) == LAYOUT_NONE)
        return;
    const struct layout_method *method = &planner->layout->methods[planner->scope];
    bool has_points = is_readable && has_line && planner->plan->common.level == LEVEL_LINE;
    uint32_t size = is_readable ? reader_left(&planner->body.code) : 0, point = LAYOUT_NONE;
    if (!has_points)
        point =
            add_point(planner, 0, size, has_line ? method->file : LAYOUT_NONE,
                      has_line ? method->line : 0, is_readable ? POINT_NOT_HIT : POINT_UNDECODABLE);
    if (!is_readable)
        return;

    uint32_t flags = flags_of(planner);
    if (!has_points || (is_author && planner->options->counts))
        flags |= METHOD_PROBES_ENTRY;
    if (is_author && managed_method_matches(planner->options->test_functions, method))
        flags |= METHOD_IS_TEST;
    planner->entry = arrlenu(planner->plan->slots);
    add_probe(planner, LIST_METHODS, size, flags, add_slot(planner, point, LAYOUT_NONE));
    arrlast(planner->plan->slots).called = is_author ? planner->scope : LAYOUT_NONE;
    if (has_points)
        add_lines(planner, !is_author);
}

static bool is_too_large(const struct planner *planner)
{
    return planner->address > CODE_LIMIT || planner->names_size > NAMES_LIMIT ||
           arrlenu(planner->plan->slots) > MANAGED_SLOT_LIMIT ||
           arrlenu(planner->plan->lists[LIST_BRANCH_POINTS]) > MANAGED_SLOT_LIMIT ||
           assembly_method_count(planner->assembly) > METHOD_LIMIT;
}

static void add_methods(struct planner *planner)
{
    const struct plan_filter *filter = planner->options->filter;
    for (size_t file = 0; file < arrlenu(planner->lines->files); file++) {
        const char *path = planner->lines->files[file].path;
        planner->kept_files[file] =
            (!filter->includes || text_matches_any(filter->includes, path)) &&
            !text_matches_any(filter->excludes, path);
    }
    uint32_t count = assembly_method_count(planner->assembly);
    for (uint32_t row = 1; row <= count; row++)
        locate(planner, row);
    for (planner->row = 1; planner->row <= count && !is_too_large(planner); planner->row++) {
        if (!assembly_has_body(planner->assembly, planner->row))
            continue;
        bool is_readable =
            cil_read_body(&planner->body, assembly_find_body(planner->assembly, planner->row));
        add_method(planner, is_readable);
        planner->address +=
            is_readable ? reader_left(&planner->body.code) + reader_left(&planner->body.clauses)
                        : 1;
    }
}

static int compare_tokens(const void *left, const void *right)
{
    return ORDER(((const struct managed_point *)left)->token,
                 ((const struct managed_point *)right)->token);
}

static void add_inlined(struct managed_plan *plan, const struct assembly *assembly)
{
    struct inlining_record record;
    bool is_known = ready_to_run_read_inlining(assembly, &record);
    plan->options = MANAGED_PRECOMPILED | (is_known ? 0 : MANAGED_INLINING_UNKNOWN) |
                    (record.spans_assemblies || !is_known ? MANAGED_INLINES_OTHERS : 0);
    array_each(pair, record.pairs) {
        struct managed_point copy = {METHOD_TOKEN_BASE + pair->inliner,
                                     .inlinee = METHOD_TOKEN_BASE + pair->inlinee};
        arrput(plan->lists[LIST_INLINED], copy);
    }
    arrfree(record.pairs);
    array_sort(plan->lists[LIST_INLINED], compare_tokens);
}

static void planner_deinit(struct planner *planner)
{
    managed_names_deinit(&planner->names);
    free(planner->sources);
    free(planner->files);
    free(planner->kept_files);
    shfree(planner->names_in_use);
}

int managed_plan_init(struct managed_plan *plan, const struct assembly *assembly,
                      const struct managed_lines *lines, const struct managed_plan_options *options,
                      struct error *error)
{
    *plan = (struct managed_plan){.common.level = lines->methods ? options->level : LEVEL_FUNCTION};
    SCOPED(planner_deinit)
    struct planner planner = {plan, &plan->common.layout, assembly, lines, .options = options};
    if (!is_too_large(&planner)) {
        planner.sources =
            memory_allocate(assembly_method_count(assembly) + 1, sizeof(*planner.sources));
        planner.files = memory_allocate(arrlenu(lines->files), sizeof(*planner.files));
        planner.kept_files = memory_allocate(arrlenu(lines->files), sizeof(bool));
        managed_names_init(&planner.names, assembly, lines);
        add_methods(&planner);
    }
    if (is_too_large(&planner))
        return fail(error, ERROR_TOO_LARGE,
                    "%s is over the limit of a million methods, 8 million probes, or 256 MiB of IL "
                    "or of names; use --level function or --include",
                    assembly->path);
    if (!plan->slots)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "no method of %s passes --include, --exclude and --function", assembly->path);
    plan->method_rows = assembly_method_count(assembly);
    if (assembly->native_header.at)
        add_inlined(plan, assembly);
    return 0;
}

void managed_plan_deinit(struct managed_plan *plan)
{
    plan_deinit(&plan->common);
    arrfree(plan->slots);
    for (int list = 0; list < LIST_COUNT; list++)
        arrfree(plan->lists[list]);
}
