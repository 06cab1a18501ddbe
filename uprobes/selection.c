/* Which files, functions and copies the filters keep. */
#include "uprobes/selection.h"

#include "base/search.h"
#include "base/text.h"
#include "symbolize/demangle.h"

struct method_slot {
    char *key;
    uint32_t value;
};

/* A function is taken to own the lines from its definition to the next. */
struct line_owner {
    uint64_t place;
    bool has_kept_name;
};

static const struct source_place nowhere = {LAYOUT_NONE, 0};

/* A glob matches the whole path, or its end from any folder on. */
static bool path_matches(char *const *globs, const char *path)
{
    for (; path; path = strchr(path, '/'), path = path ? path + 1 : NULL)
        if (text_matches_any(globs, path))
            return true;
    return false;
}

static void select_files(struct selection *selection)
{
    const struct source_map *map = selection->map;
    const struct plan_filter *filter = selection->filter;
    SCOPED_MEMORY bool *is_wanted = memory_allocate(arrlenu(map->files), sizeof(bool));
    for (size_t i = 0; i < arrlenu(map->files); i++) {
        const char *path = map->files[i].path;
        bool is_own = !toolchain_owns_file(&selection->toolchain, path);
        bool is_kept = arrlenu(filter->includes) ? path_matches(filter->includes, path) : is_own;
        is_wanted[i] = is_own || is_kept;
        selection->files[i] =
            (struct selected_file){is_kept && !path_matches(filter->excludes, path), LAYOUT_NONE};
    }
    /* A program built without -g may still carry the line tables of its standard library. */
    for (size_t i = 0; i < arrlenu(map->rows) && !selection->has_lines; i++)
        selection->has_lines = map->rows[i].file != LAYOUT_NONE && is_wanted[map->rows[i].file];
}

/* "ns::f" also selects "ns::f(int)". */
static bool name_matches(char *const *globs, const char *name)
{
    if (text_matches_any(globs, name))
        return true;
    SCOPED_MEMORY char *title = demangle(name);
    if (text_matches_any(globs, title))
        return true;
    SCOPED_MEMORY char *brief = demangle_without_parameters(name);
    return text_matches_any(globs, brief);
}

static bool keeps_undescribed(struct selection *selection, const char *name)
{
    if (arrlenu(selection->filter->includes))
        return false;
    if (arrlenu(selection->filter->functions))
        return true;
    SCOPED_MEMORY char *title = demangle(name);
    if (toolchain_owns_function(&selection->toolchain, title))
        return false;
    selection->undescribed += selection->has_lines && !text_starts_with(name, SOURCE_UNNAMED);
    return !selection->has_lines;
}

static void select_functions(struct selection *selection)
{
    char *const *globs = selection->filter->functions;
    array_each(function, selection->map->functions) {
        uint32_t file = function->definition.file;
        bool has_kept_name = !arrlenu(globs) || name_matches(globs, function->name);
        bool has_kept_file = file == LAYOUT_NONE ? keeps_undescribed(selection, function->name)
                                                 : selection->files[file].is_kept;
        selection->functions[function - selection->map->functions] = (struct selected_function){
            has_kept_name, has_kept_name && has_kept_file && *function->name, LAYOUT_NONE};
    }
}

static void select_copies(struct selection *selection)
{
    for (size_t i = 0; i < arrlenu(selection->map->copies); i++) {
        const struct source_copy *copy = &selection->map->copies[i];
        uint32_t above = copy->parent == LAYOUT_NONE ? LAYOUT_NONE
                                                     : selection->copies[copy->parent].nearest_kept;
        selection->copies[i] = (struct selected_copy){
            selection->functions[copy->function].is_kept ? i : above, LAYOUT_NONE};
    }
}

static bool is_kept_place(const struct selection *selection, struct source_place place)
{
    return place.line && place.file != LAYOUT_NONE && selection->files[place.file].is_kept;
}

/* A generated parser is defined in one file and has lines in another, which may be the one kept. */
static void adopt_by_rows(struct selection *selection)
{
    struct source_map *map = selection->map;
    struct source_cursor cursor = {.map = map};
    for (size_t i = 0; i + 1 < arrlenu(map->rows); i++) {
        struct source_place place = source_row_place(&map->rows[i]);
        if (!is_kept_place(selection, place) || map->rows[i].address == map->rows[i + 1].address)
            continue;
        source_cursor_advance(&cursor, map->rows[i].address);
        uint32_t copy = source_cursor_copy(&cursor);
        if (copy == LAYOUT_NONE || selection->copies[copy].nearest_kept != LAYOUT_NONE ||
            !map->copies[copy].entry)
            continue;
        uint32_t function = map->copies[copy].function;
        struct selected_function *selected = &selection->functions[function];
        if (selected->has_kept_name && !take(selected->is_kept, true))
            map->functions[function].definition = place;
    }
    select_copies(selection);
}

static uint64_t place_key(struct source_place place)
{
    return (uint64_t)place.file << 32 | place.line;
}

/* Lambdas and closures lie inside other functions, whose lines go on after them. */
static bool is_nested(const char *name)
{
    return strstr(name, "operator()") || strstr(name, "closure") || strstr(name, ".func") ||
           text_starts_with(name, "_ZZ");
}

static int compare_owners(const void *first, const void *second)
{
    const struct line_owner *left = first, *right = second;
    return ORDER(left->place, right->place) ?: ORDER(left->has_kept_name, right->has_kept_name);
}

static void list_owners(struct selection *selection)
{
    array_each(function, selection->map->functions) {
        bool has_kept_name =
            selection->functions[function - selection->map->functions].has_kept_name;
        if (function->definition.line && (has_kept_name || !is_nested(function->name)))
            arrput(selection->owners,
                   ((struct line_owner){place_key(function->definition), has_kept_name}));
    }
    array_sort(selection->owners, compare_owners);
}

void selection_init(struct selection *selection, struct source_map *map,
                    const struct plan_filter *filter, struct layout *layout)
{
    *selection = (struct selection){
        .map = map,
        .filter = filter,
        .layout = layout,
        .files = memory_allocate(arrlenu(map->files), sizeof(*selection->files)),
        .functions = memory_allocate(arrlenu(map->functions), sizeof(*selection->functions)),
        .copies = memory_allocate(arrlenu(map->copies), sizeof(*selection->copies)),
    };
    sh_new_arena(selection->methods);
    toolchain_init(&selection->toolchain, map);
    select_files(selection);
    select_functions(selection);
    select_copies(selection);
    if (arrlenu(filter->includes) || arrlenu(filter->excludes))
        adopt_by_rows(selection);
    if (arrlenu(filter->functions))
        list_owners(selection);
}

void selection_deinit(struct selection *selection)
{
    toolchain_deinit(&selection->toolchain);
    free(selection->files);
    free(selection->functions);
    free(selection->copies);
    shfree(selection->methods);
    arrfree(selection->owners);
}

static uint32_t layout_file(struct selection *selection, uint32_t file)
{
    if (file == LAYOUT_NONE)
        return LAYOUT_NONE;
    if (selection->files[file].index == LAYOUT_NONE) {
        struct layout_file entry = selection->map->files[file];
        entry.path = string_copy(entry.path);
        selection->files[file].index = arrlenu(selection->layout->files);
        arrput(selection->layout->files, entry);
    }
    return selection->files[file].index;
}

struct source_place selection_place(struct selection *selection, struct source_place place)
{
    if (!is_kept_place(selection, place))
        return nowhere;
    return (struct source_place){layout_file(selection, place.file), place.line};
}

struct source_place selection_row(struct selection *selection, struct source_place place)
{
    size_t after = array_lower_bound(selection->owners, place, place_key(place) + 1);
    const struct line_owner *owner = after ? &selection->owners[after - 1] : NULL;
    if (owner && owner->place >> 32 == place.file && !owner->has_kept_name)
        return nowhere;
    return selection_place(selection, place);
}

/*
 * Functions that read the same and are defined in one place are one method: the copies of a static
 * function in a header, the variants of a constructor, the instances of a Rust generic.
 */
static uint32_t find_method(struct selection *selection, const struct source_function *function)
{
    struct layout_method method = {
        .title = demangle(allowance_spend_text(selection->map->allowance, function->name)),
        .file = layout_file(selection, function->definition.file),
        .line = function->definition.line};
    SCOPED_MEMORY char *key = string_format("%u %u %s", method.file, method.line, method.title);
    ptrdiff_t slot = shgeti(selection->methods, key);
    if (slot >= 0) {
        free(method.title);
        return selection->methods[slot].value;
    }
    allowance_spend_text(selection->map->allowance, method.title);
    method.name = string_copy(function->name);
    uint32_t index = arrlenu(selection->layout->methods);
    arrput(selection->layout->methods, method);
    shput(selection->methods, key, index);
    return index;
}

uint32_t selection_scope(struct selection *selection, uint32_t copy)
{
    if (selection->copies[copy].scope != LAYOUT_NONE)
        return selection->copies[copy].scope;
    const struct source_copy *source = &selection->map->copies[copy];
    struct selected_function *function = &selection->functions[source->function];
    if (function->method == LAYOUT_NONE)
        function->method = find_method(selection, &selection->map->functions[source->function]);
    struct layout_scope scope = {function->method, LAYOUT_NONE};
    if (source->parent != LAYOUT_NONE &&
        selection->copies[source->parent].nearest_kept != LAYOUT_NONE)
        scope.parent = selection_scope(selection, selection->copies[source->parent].nearest_kept);
    arrput(selection->layout->scopes, scope);
    return selection->copies[copy].scope = arrlenu(selection->layout->scopes) - 1;
}
