/* Joins DWARF, symbols and Go's table into one map from addresses to source. */
#include "symbolize/source_map.h"

#include "base/paths.h"
#include "base/search.h"
#include "symbolize/demangle.h"
#include "symbolize/dwarf_copies.h"
#include "symbolize/go_table.h"

/* Ranges that hold one address: as deep as inlining can be read. */
#define OPEN_RANGE_LIMIT 1024

struct name_slot {
    char *key;
    uint32_t value;
};

static int compare_ranges(const void *first, const void *second)
{
    const struct copy_range *left = first, *right = second;
    return ORDER(left->start, right->start) ?: ORDER(left->copy, right->copy);
}

static int compare_spans(const void *first, const void *second)
{
    const struct source_span *left = first, *right = second;
    return ORDER(left->address, right->address) ?: ORDER(left->copy, right->copy);
}

/* A clone is one more copy of its function, and a fragment is more of the same copy. */
static uint32_t copy_of_symbol(struct source_map *map, struct name_slot **copies_by_name,
                               const struct extent *extent)
{
    SCOPED_MEMORY char *name = extent->name ? demangle_strip_clone(extent->name)
                                            : string_format(SOURCE_UNNAMED "%x", extent->start);
    ptrdiff_t slot =
        extent->name && strcmp(name, extent->name) != 0 ? shgeti(*copies_by_name, name) : -1;
    if (slot >= 0 && extent->is_fragment)
        return (*copies_by_name)[slot].value;
    uint32_t index = arrlenu(map->copies);
    struct source_copy copy = {
        arrlenu(map->functions), LAYOUT_NONE, {LAYOUT_NONE, 0}, extent->start};
    if (slot >= 0) {
        copy.function = map->copies[(*copies_by_name)[slot].value].function;
    } else {
        shput(*copies_by_name, name, index);
        arrput(map->functions,
               ((struct source_function){take(name, NULL), .definition.file = LAYOUT_NONE}));
    }
    arrput(map->copies, copy);
    return index;
}

/* Gives a copy to each extent that DWARF left without. Fragments go last, to join their whole. */
static void add_symbols(struct source_map *map, const struct extents *extents,
                        struct copy_range **ranges)
{
    SCOPED_MEMORY bool *is_described = memory_allocate(arrlenu(extents->all), sizeof(bool));
    array_each(range, *ranges)
        for (size_t i = array_lower_bound(extents->all, start, range->start);
             i < arrlenu(extents->all) && extents->all[i].start < range->end && !is_described[i];
             i++)
            is_described[i] = true;
    struct name_slot *by_name = NULL;
    for (int fragments = 0; fragments <= 1; fragments++)
        array_each(extent, extents->all) {
            if (is_described[extent - extents->all] || extent->is_fragment != fragments)
                continue;
            uint32_t copy = copy_of_symbol(map, &by_name, extent);
            arrput(*ranges, ((struct copy_range){extent->start, extent->end, copy}));
        }
    shfree(by_name);
}

/* Drops the ranges that end by `address`, and returns the innermost of the rest, or NULL. */
static const struct copy_range *innermost_at(struct copy_range *open, uint32_t address)
{
    const struct copy_range *innermost = NULL;
    size_t count = 0;
    array_each(range, open) {
        if (range->end <= address)
            continue;
        open[count] = *range;
        if (!innermost || range->copy > innermost->copy)
            innermost = &open[count];
        count++;
    }
    array_truncate(open, count);
    return innermost;
}

/* Compilers do not always nest ranges properly; the copy that was read last is the deepest. */
static void flatten(struct source_map *map, struct copy_range *ranges)
{
    array_sort(ranges, compare_ranges);
    SCOPED_ARRAY struct copy_range *open = NULL;
    size_t next = 0;
    uint32_t current = LAYOUT_NONE;
    for (uint32_t address = 0; address != UINT32_MAX;) {
        for (; next < arrlenu(ranges) && ranges[next].start == address; next++)
            if (arrlenu(open) < OPEN_RANGE_LIMIT)
                arrput(open, ranges[next]);
        const struct copy_range *innermost = innermost_at(open, address);
        uint32_t copy = innermost ? innermost->copy : LAYOUT_NONE;
        if (take(current, copy) != copy)
            arrput(map->spans, ((struct source_span){address, copy}));
        address = next < arrlenu(ranges) ? ranges[next].start : UINT32_MAX;
        if (innermost && innermost->end < address)
            address = innermost->end;
    }
    arrput(map->spans, ((struct source_span){UINT32_MAX, LAYOUT_NONE}));
}

/* A function's first row is the line that it opens on. */
static void define_by_entries(struct source_map *map)
{
    array_each(copy, map->copies) {
        struct source_function *function = &map->functions[copy->function];
        const struct source_row *row =
            &map->rows[array_lower_bound(map->rows, address, copy->entry)];
        if (function->definition.file == LAYOUT_NONE)
            function->definition.line = 0;
        if (!copy->entry || row->address != copy->entry || !row->line)
            continue;
        if (!function->definition.line)
            function->definition = source_row_place(row);
        /* With no prologue, the first row may be a statement's, which not every copy need run. */
        if (row->file == function->definition.file && row->line - function->definition.line <= 1)
            function->opening = source_row_place(row);
    }
}

/* Go before 1.21 does not say where a function is defined that exists only inlined. */
static void define_by_spans(struct source_map *map)
{
    SCOPED_MEMORY bool *is_guessed = memory_allocate(arrlenu(map->functions), sizeof(bool));
    struct source_cursor cursor = {.map = map};
    array_each(span, map->spans) {
        if (span->copy == LAYOUT_NONE || map->copies[span->copy].entry)
            continue;
        uint32_t function = map->copies[span->copy].function;
        struct source_place *definition = &map->functions[function].definition;
        if (definition->line && !is_guessed[function])
            continue;
        source_cursor_advance(&cursor, span->address);
        struct source_place place = source_cursor_place(&cursor);
        if (!definition->line || (place.file == definition->file && place.line < definition->line))
            *definition = place;
        is_guessed[function] = true;
    }
}

static void define_by_go_table(struct source_map *map, struct line_tables *tables,
                               const struct binary *binary)
{
    SCOPED_ARRAY struct go_function *functions = go_table_read(binary);
    array_each(copy, map->copies) {
        struct source_place *definition = &map->functions[copy->function].definition;
        size_t index = array_lower_bound(functions, address, copy->entry);
        if (definition->file != LAYOUT_NONE || index == arrlenu(functions) ||
            functions[index].address != copy->entry)
            continue;
        SCOPED_MEMORY char *path = path_join("", functions[index].file);
        *definition =
            (struct source_place){line_tables_add_path(tables, path), functions[index].line};
    }
}

int source_map_init(struct source_map *map, struct binary *binary, const struct extents *extents,
                    const struct patience *patience, struct error *error)
{
    *map = (struct source_map){.allowance = binary_allowance(binary)};
    SCOPED(line_tables_deinit) struct line_tables tables;
    line_tables_init(&tables, map, binary, extents);
    SCOPED_ARRAY struct copy_range *ranges = NULL;
    if (binary_has_lines(binary) && !dwarf_copies_read(&tables, binary, patience, &ranges))
        return fail(error, ERROR_BAD_INPUT,
                    "the debug information of %s is corrupt: build it again, or strip it to cover "
                    "functions only",
                    binary_options(binary)->path);
    line_tables_finish(&tables);
    add_symbols(map, extents, &ranges);
    flatten(map, ranges);
    array_sort(map->vanished, compare_spans);
    define_by_entries(map);
    define_by_spans(map);
    define_by_go_table(map, &tables, binary);
    return 0;
}

void source_map_deinit(struct source_map *map)
{
    array_each(file, map->files)
        free(file->path);
    array_each(function, map->functions)
        free(function->name);
    arrfree(map->files);
    arrfree(map->rows);
    arrfree(map->functions);
    arrfree(map->copies);
    arrfree(map->spans);
    arrfree(map->vanished);
    arrfree(map->new_extents);
    free(take(map->missing_split_file, NULL));
}

void source_cursor_enter(struct source_cursor *cursor, uint32_t address)
{
    const struct source_map *map = cursor->map;
    cursor->row = cursor->first_valid_row = array_lower_bound(map->rows, address, address);
    cursor->span = array_lower_bound(map->spans, address, address + 1);
}

bool source_map_has_row_at(const struct source_map *map, uint32_t address)
{
    const struct source_row *row = &map->rows[array_lower_bound(map->rows, address, address)];
    return row->address == address && row->file != LAYOUT_NONE;
}
