/* The functions of the view: methods of all modules, one for each file, line and name. */
#include <string.h>

#include "base/text.h"
#include "user/reports/steps.h"

/* One module's copy of a function. */
struct copy {
    const struct layout_method *method;
    uint32_t *index;
    struct covered_function function;
};

/* Bytes of code in each method. One that is inlined into itself counts that copy twice. */
static uint64_t *method_sizes(const struct layout *layout)
{
    SCOPED_MEMORY uint64_t *scopes = memory_allocate(arrlenu(layout->scopes), sizeof(*scopes));
    array_each(point, layout->points)
        scopes[point->scope] += point->size;
    uint64_t *methods = memory_allocate(arrlenu(layout->methods), sizeof(*methods));
    for (size_t index = arrlenu(layout->scopes); index-- > 0;) {
        methods[layout->scopes[index].method] += scopes[index];
        if (layout->scopes[index].parent != LAYOUT_NONE)
            scopes[layout->scopes[index].parent] += scopes[index];
    }
    return methods;
}

/* POINT_HIT for each method that has a point at all: nothing was watched of the others. */
static uint8_t *methods_with_points(const struct layout *layout)
{
    size_t count = arrlenu(layout->points);
    SCOPED_MEMORY uint8_t *all = memset(memory_allocate(count, 1), POINT_HIT, count);
    return method_states(layout, all);
}

static bool *methods_with_kept_lines(const struct coverage *coverage,
                                     const struct covered_module *module)
{
    const struct layout *layout = &module->recorded->layout;
    bool *methods = memory_allocate(arrlenu(layout->methods), sizeof(*methods));
    array_each(point, layout->points) {
        bool *kept = &methods[layout->scopes[point->scope].method];
        if (!*kept && point_has_line(module, point))
            *kept = coverage_keeps(coverage, module->files[point->file], point->line);
    }
    return methods;
}

static void list_copies(struct copy **copies, const struct coverage *coverage,
                        struct covered_module *module)
{
    const struct layout *layout = &module->recorded->layout;
    size_t count = arrlenu(layout->methods);
    SCOPED_MEMORY uint8_t *states = method_states(layout, module->states);
    SCOPED_MEMORY uint64_t *sizes = method_sizes(layout);
    SCOPED_MEMORY uint8_t *has_points = methods_with_points(layout);
    SCOPED_MEMORY bool *has_lines = methods_with_kept_lines(coverage, module);
    module->functions = memory_allocate(count, sizeof(*module->functions));
    for (size_t index = 0; index < count; index++) {
        const struct layout_method *method = &layout->methods[index];
        bool has_source = method->file != LAYOUT_NONE && method->line;
        struct covered_function function = {
            .file = module->files[has_source ? method->file : arrlenu(layout->files)],
            .line = has_source ? method->line : 0,
            .module = module - coverage->modules,
            .state = states[index],
            .ran_without_lines =
                module->recorded->level != LEVEL_LINE && states[index] != POINT_NOT_HIT,
            .size = sizes[index],
            .count = count_at(module->calls, index),
        };
        if (state_is_unobserved(function.state))
            function.count |= COUNT_AT_LEAST;
        if (count_value(function.count))
            function.state = POINT_HIT;
        module->functions[index] = LAYOUT_NONE;
        if (has_points[index] &&
            (has_lines[index] || coverage_keeps(coverage, function.file, function.line)))
            arrput(*copies, ((struct copy){method, &module->functions[index], function}));
    }
}

static int compare_places(const struct copy *one, const struct copy *other)
{
    int order = ORDER(one->function.file, other->function.file);
    order = order ?: ORDER(one->function.line, other->function.line);
    return order ?: strcmp(one->method->name, other->method->name);
}

static int compare_copies(const void *left, const void *right)
{
    const struct copy *one = left;
    const struct copy *other = right;
    return compare_places(one, other) ?: ORDER(one->function.module, other->function.module);
}

struct taken_name {
    char *key;
    uint32_t value; /* how many functions of the file asked for it */
};

/* lcov cuts a name at a comma, and it and Jenkins reject a name that comes twice in a file. */
static char *unique_name(struct taken_name **taken, const char *linkage)
{
    char *name = text_printable(*linkage ? linkage : "?");
    for (char *comma = name; (comma = strchr(comma, ','));)
        *comma = ';';
    for (ptrdiff_t found; (found = shgeti(*taken, name)) >= 0;) {
        SCOPED_MEMORY char *plain = name;
        name = string_format("%s.%u", plain, ++(*taken)[found].value);
    }
    shput(*taken, name, 1);
    return name;
}

static void fold_copies(struct coverage *coverage, const struct copy *copies)
{
    struct taken_name *taken = NULL;
    array_each(copy, copies) {
        if (copy > copies && copy[-1].function.file != copy->function.file)
            shfree(taken);
        if (copy == copies || compare_places(copy - 1, copy) != 0) {
            struct covered_function added = copy->function;
            added.name = unique_name(&taken, copy->method->name);
            added.title = text_printable(copy->method->title);
            added.count = 0;
            added.last_line = added.line;
            added.first_owned = LAYOUT_NONE;
            arrput(coverage->functions, added);
        }
        struct covered_function *function = &arrlast(coverage->functions);
        function->state = state_join(function->state, copy->function.state);
        function->count = count_add(function->count, copy->function.count);
        function->ran_without_lines |= copy->function.ran_without_lines;
        if (copy->function.size > function->size)
            function->size = copy->function.size;
        *copy->index = function - coverage->functions;
    }
    shfree(taken);
}

/* A lambda or closure is named after the function around it: "f(int)::{lambda}", "f.func1". */
static bool is_nested(const struct covered_function *inner, const struct covered_function *outer)
{
    size_t length = strcspn(outer->title, "(");
    return inner->line == outer->line ||
           (strncmp(inner->title, outer->title, length) == 0 && inner->title[length] &&
            strchr("(:.", inner->title[length]));
}

static void set_limits(struct coverage *coverage)
{
    struct covered_function *functions = coverage->functions;
    size_t count = arrlenu(functions);
    /* For each function, the first that lies beyond it. Going backwards skips whole nests. */
    SCOPED_MEMORY size_t *beyond = memory_allocate(count, sizeof(*beyond));
    for (size_t index = count; index-- > 0;) {
        struct covered_function *function = &functions[index];
        size_t next = index + 1;
        while (next < count && functions[next].file == function->file &&
               is_nested(&functions[next], function))
            next = beyond[next];
        beyond[index] = next;
        bool is_last = next == count || functions[next].file != function->file;
        function->limit = is_last ? UINT32_MAX : functions[next].line;
    }
}

static void attach_stacks(struct coverage *coverage, const struct covered_module *module)
{
    array_each(stack, module->recorded->stacks) {
        uint32_t index = module->functions[stack->method];
        if (index == LAYOUT_NONE)
            continue;
        struct covered_function *function = &coverage->functions[index];
        if (!function->stack || recorded_stack_compare(stack, function->stack) < 0)
            function->stack = stack;
    }
}

void coverage_gather_functions(struct coverage *coverage)
{
    SCOPED_ARRAY struct copy *copies = NULL;
    array_each(module, coverage->modules)
        list_copies(&copies, coverage, module);
    array_sort(copies, compare_copies);
    fold_copies(coverage, copies);
    set_limits(coverage);
    array_each(module, coverage->modules)
        attach_stacks(coverage, module);
    array_each(function, coverage->functions) {
        struct covered_file *file = &coverage->files[function->file];
        file->functions.begin = file->functions.begin ?: function;
        file->functions.end = function + 1;
    }
}
