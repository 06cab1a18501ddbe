/* The lines of the view: points of all modules, one for each file and line number. */
#include "user/reports/steps.h"

enum {
    DIGIT_BITS = 11,
    DIGIT_COUNT = 1 << DIGIT_BITS,
};

struct place {
    uint64_t key; /* the file, then the line */
    uint32_t module, point;
};

/* A radix sort, because the summary at the end of every recording waits for this. */
static void sort_places(struct place **places)
{
    size_t count = arrlenu(*places);
    uint64_t varying = 0;
    array_each(place, *places)
        varying |= place->key ^ (*places)->key;
    SCOPED_ARRAY struct place *spare = NULL;
    arrsetlen(spare, count);
    while (varying) {
        int shift = __builtin_ctzll(varying);
        varying &= ~((uint64_t)(DIGIT_COUNT - 1) << shift);
        size_t starts[DIGIT_COUNT + 1] = {0};
        const struct place *from = *places;
        for (size_t index = 0; index < count; index++)
            starts[(from[index].key >> shift) % DIGIT_COUNT + 1]++;
        for (size_t digit = 1; digit < DIGIT_COUNT; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t index = 0; index < count; index++)
            spare[starts[(from[index].key >> shift) % DIGIT_COUNT]++] = from[index];
        *places = take(spare, *places);
    }
}

static void list_places(struct place **places, const struct coverage *coverage,
                        struct covered_module *module)
{
    const struct layout_point *points = module->recorded->layout.points;
    size_t count = arrlenu(points);
    module->lines = memory_allocate(count, sizeof(*module->lines));
    arrsetcap(*places, arrlenu(*places) + count);
    for (uint32_t index = 0; index < count; index++) {
        const struct layout_point *point = &points[index];
        module->lines[index] = LAYOUT_NONE;
        if (!point_has_line(module, point))
            continue;
        uint64_t file = module->files[point->file];
        if (coverage_keeps(coverage, file, point->line))
            arrput(*places,
                   ((struct place){file << 32 | point->line, module - coverage->modules, index}));
    }
}

/* The best owner encloses the line; then it ran, unlike an idle lambda; then it is near. */
static uint64_t claim(const struct coverage *coverage, const struct covered_line *line,
                      uint32_t index)
{
    const struct covered_function *function = &coverage->functions[index];
    bool encloses = function_encloses(function, line);
    uint64_t rank = encloses << 1 | (function->state == POINT_HIT);
    return rank << 32 | (encloses ? function->line : 0);
}

static void add_point(struct coverage *coverage, const struct place *place)
{
    struct covered_module *module = &coverage->modules[place->module];
    const struct layout *layout = &module->recorded->layout;
    struct covered_line *line = &arrlast(coverage->lines);
    uint32_t function =
        module->functions[layout->scopes[layout->points[place->point].scope].method];
    enum point_state state = module->states[place->point];
    if (state == POINT_NOT_HIT && coverage->functions[function].ran_without_lines)
        state = POINT_NOT_IN_ALL_RUNS;
    line->state = state_join(line->state, state);
    line->partial |= module->partial[place->point] || state_is_unobserved(state);
    line->ran_without_branches |= coverage->functions[function].ran_without_lines ||
                                  (!layout->edges && state != POINT_NOT_HIT);
    if (line->function == LAYOUT_NONE ||
        (function != line->function &&
         claim(coverage, line, function) > claim(coverage, line, line->function)))
        line->function = function;
    module->lines[place->point] = line - coverage->lines;
}

/* Within a scope, a line ran as often as its busiest point. Scopes are copies, and so add up. */
static void count_lines(struct coverage *coverage, const struct place *places)
{
    /* For each scope of each module, the last line that it held, and its count there. */
    struct share {
        uint32_t line_end;
        uint64_t count;
    };
    SCOPED_ARRAY size_t *starts = NULL;
    size_t scopes = 0;
    array_each(module, coverage->modules) {
        arrput(starts, scopes);
        scopes += arrlenu(module->recorded->layout.scopes);
    }
    SCOPED_MEMORY struct share *shares = memory_allocate(scopes, sizeof(*shares));
    array_each(line, coverage->lines) {
        bool is_whole = !line->partial && !coverage->functions[line->function].ran_without_lines;
        line->count = is_whole ? 0 : COUNT_AT_LEAST;
    }
    array_each(place, places) {
        const struct covered_module *module = &coverage->modules[place->module];
        uint32_t index = module->lines[place->point];
        uint32_t scope = module->recorded->layout.points[place->point].scope;
        struct share *share = &shares[starts[place->module] + scope];
        if (share->line_end != index + 1)
            *share = (struct share){.line_end = index + 1};
        uint64_t larger = count_max(share->count, count_at(module->counts, place->point));
        uint64_t *count = &coverage->lines[index].count;
        *count = count_add(*count, larger - count_value(take(share->count, larger)));
    }
}

void coverage_gather_lines(struct coverage *coverage)
{
    SCOPED_ARRAY struct place *places = NULL;
    array_each(module, coverage->modules)
        list_places(&places, coverage, module);
    sort_places(&places);
    array_each(place, places) {
        if (place == places || place[-1].key != place->key) {
            struct covered_line line = {.file = place->key >> 32,
                                        .number = (uint32_t)place->key,
                                        .function = LAYOUT_NONE,
                                        .count = COUNT_UNKNOWN};
            arrput(coverage->lines, line);
        }
        add_point(coverage, place);
    }
    bool is_counted = false;
    array_each(module, coverage->modules)
        is_counted |= module->counts != NULL;
    if (is_counted)
        count_lines(coverage, places);
    array_each(line, coverage->lines) {
        struct covered_file *file = &coverage->files[line->file];
        file->lines.begin = file->lines.begin ?: line;
        file->lines.end = line + 1;
    }
}
