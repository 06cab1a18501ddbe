/* Walks each unit's tree for subprograms and inlined subroutines. */
#include "symbolize/dwarf_copies.h"

#include <dwarf.h>

#include "base/search.h"
#include "symbolize/dwarf_names.h"

#define DEPTH_LIMIT 1024

struct walk {
    struct line_tables *tables;
    struct source_map *map;
    const struct patience *patience;
    struct copy_range **ranges;
    struct dwarf_names *names;

    struct dwarf_range *scratch;
    const struct dwarf_unit *unit;
    bool nests_functions; /* the language defines functions inside types and namespaces */
    uint64_t steps;
    unsigned depth;
    bool is_corrupt, is_stopped;
};

static const void *walk_children(struct walk *walk, Dwarf_Die *parent, uint32_t copy);

/* Leaves the entry's ranges in `scratch`, counted from the module's base. */
static void read_ranges(struct walk *walk, Dwarf_Die *die)
{
    if (!dwarf_unit_ranges(walk->unit, die, walk->map->allowance, &walk->scratch))
        walk->is_corrupt = walk->is_stopped = true;
    array_each(range, walk->scratch) {
        range->start -= walk->tables->link_base;
        range->end -= walk->tables->link_base;
    }
}

static bool is_code(const struct dwarf_range *range)
{
    return range->start && range->start < range->end && range->end <= EXTENT_LIMIT;
}

/*
 * Linkers leave the entries of functions that they dropped pointing at 0, and those of duplicates
 * pointing at the copy that they kept. The first entry for an address has it.
 */
static bool is_unclaimed(struct walk *walk, const struct dwarf_range *range)
{
    const struct extents *extents = walk->tables->extents;
    const struct extent *region = extent_find(extents->regions, range->start);
    const struct extent *known = extent_find(extents->all, range->start);
    uint32_t start = range->start;
    return is_code(range) && region && range->end <= region->end &&
           (!known || known->start == range->start) && hmgeti(walk->tables->openings, start) < 0;
}

static void claim(struct walk *walk, struct copy_range range, uint32_t function)
{
    hmput(walk->tables->openings, range.start, walk->map->functions[function].definition);
    arrput(*walk->ranges, range);
    if (!extent_find(walk->tables->extents->all, range.start))
        arrput(walk->map->new_extents, ((struct extent){.start = range.start, .end = range.end}));
}

static uint32_t add_subprogram(struct walk *walk, Dwarf_Die *die)
{
    read_ranges(walk, die);
    uint32_t index = arrlenu(walk->map->copies);
    struct source_copy copy = {.parent = LAYOUT_NONE, .call.file = LAYOUT_NONE};
    array_each(range, walk->scratch) {
        if (!is_unclaimed(walk, range))
            continue;
        if (!copy.entry) {
            copy.entry = range->start;
            copy.function = dwarf_names_function(walk->names, die);
        }
        claim(walk, (struct copy_range){range->start, range->end, index}, copy.function);
    }
    if (!copy.entry)
        return LAYOUT_NONE;
    arrput(walk->map->copies, copy);
    return index;
}

static uint32_t add_inlined(struct walk *walk, Dwarf_Die *die, uint32_t parent)
{
    read_ranges(walk, die);
    uint32_t index = arrlenu(walk->map->copies);
    size_t known = arrlenu(*walk->ranges);
    array_each(range, walk->scratch)
        if (is_code(range))
            arrput(*walk->ranges, ((struct copy_range){range->start, range->end, index}));
    if (arrlenu(*walk->ranges) == known && arrlenu(walk->scratch) &&
        walk->scratch->start < EXTENT_LIMIT)
        arrput(walk->map->vanished, ((struct source_span){walk->scratch->start, index}));
    struct source_copy copy = {.function = dwarf_names_function(walk->names, die),
                               .parent = parent};
    copy.call.file =
        dwarf_names_file(walk->names, dwarf_attr(die, DW_AT_call_file, &(Dwarf_Attribute){0}));
    copy.call.line = dwarf_own_number(die, DW_AT_call_line);
    arrput(walk->map->copies, copy);
    return index;
}

/* Walks an entry whose name qualifies those of the functions inside it. */
static const void *walk_container(struct walk *walk, Dwarf_Die *die, uint32_t copy)
{
    if (!walk->nests_functions)
        return copy == LAYOUT_NONE ? NULL : walk_children(walk, die, copy);
    if (dwarf_haschildren(die) <= 0)
        return NULL;
    dwarf_names_enter(walk->names, die);
    const void *end = walk_children(walk, die, copy);
    dwarf_names_leave(walk->names, end);
    return end;
}

/* Returns where the entry's children end, or NULL if they were not walked. */
static const void *walk_entry(struct walk *walk, Dwarf_Die *die, uint32_t copy)
{
    switch (dwarf_tag(die)) {
    case DW_TAG_subprogram:
        if (dwarf_hasattr(die, DW_AT_declaration))
            return NULL;
        return walk_container(walk, die, add_subprogram(walk, die));
    case DW_TAG_inlined_subroutine:
        return copy == LAYOUT_NONE ? NULL : walk_children(walk, die, add_inlined(walk, die, copy));
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
        return walk_children(walk, die, copy);
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
        return walk_container(walk, die, LAYOUT_NONE);
    case DW_TAG_invalid:
        walk->is_corrupt = walk->is_stopped = true;
        return NULL;
    default:
        return NULL;
    }
}

/*
 * Steps to the next sibling. Returns 1 after the last, with `die->addr` at the closing byte if
 * there is one. Knowing where the children end saves libdw from parsing them a second time.
 */
static int next_sibling(const struct walk *walk, Dwarf_Die *die, const uint8_t *children_end)
{
    if (!children_end || children_end >= walk->unit->entries_end) {
        Dwarf_Die next = {0};
        int result = dwarf_siblingof(die, &next);
        *die = next;
        return result;
    }
    *die = (Dwarf_Die){.addr = (void *)children_end, .cu = die->cu};
    return *children_end == 0;
}

static const void *walk_children(struct walk *walk, Dwarf_Die *parent, uint32_t copy)
{
    Dwarf_Die child = {0};
    if (walk->depth == DEPTH_LIMIT)
        allowance_refuse(walk->map->allowance, "its DWARF nests more than 1,024 deep");
    int result = walk->depth < DEPTH_LIMIT ? dwarf_child(parent, &child) : -1;
    if (result > 0)
        return NULL;
    walk->depth++;
    while (result == 0 && !walk->is_stopped) {
        const uint8_t *end = walk_entry(walk, &child, copy);
        walk->is_stopped |= patience_is_over_at(walk->patience, ++walk->steps);
        result = next_sibling(walk, &child, end);
    }
    walk->depth--;
    if (result < 0)
        walk->is_corrupt = walk->is_stopped = true;
    return result > 0 && child.addr ? (const uint8_t *)child.addr + 1 : NULL;
}

static void walk_unit(struct walk *walk, struct dwarf_unit *unit)
{
    uint64_t language = dwarf_own_number(&unit->die, DW_AT_language);
    walk->nests_functions = language != DW_LANG_C && language != DW_LANG_C89 &&
                            language != DW_LANG_C99 && language != DW_LANG_C11 &&
                            language != DW_LANG_Go;
    walk->unit = unit;
    walk_children(walk, &unit->die, LAYOUT_NONE);
    walk->unit = NULL;
}

/* The names point into the split file, so they are settled before it closes. */
static void walk_split_unit(struct walk *walk, struct dwarf_unit *skeleton,
                            const struct binary *binary)
{
    SCOPED(elf_file_deinit) struct elf_file file = {0};
    struct dwarf_unit split;
    walk->map->is_split = true;
    if (!dwarf_unit_open_split(&split, &file, skeleton, binary)) {
        if (!walk->map->missing_split_file)
            walk->map->missing_split_file = string_copy(dwarf_unit_split_name(skeleton));
        walk_unit(walk, skeleton);
        return;
    }
    allowance_grant(walk->map->allowance, file.inflated_size);
    struct dwarf_names names = {.tables = walk->tables, .skeleton = &skeleton->die};
    struct dwarf_names *outer = take(walk->names, &names);
    walk_unit(walk, &split);
    dwarf_names_finish(&names);
    walk->names = outer;
    walk->is_corrupt |= elf_file_has_changed(&file);
}

bool dwarf_copies_read(struct line_tables *tables, const struct binary *binary,
                       const struct patience *patience, struct copy_range **ranges)
{
    struct dwarf_names names = {.tables = tables};
    struct walk walk = {tables, tables->map, patience, ranges, .names = &names};
    struct dwarf_unit unit;
    for (Dwarf_CU *cursor = NULL; !walk.is_stopped && !patience_is_over(patience);) {
        int result = dwarf_unit_next(&unit, tables->dwarf, &tables->own, &cursor);
        if (result > 0)
            break;
        if (result < 0 || !line_tables_read(tables, &unit.die))
            walk.is_corrupt = walk.is_stopped = true;
        else if (dwarf_unit_split_name(&unit))
            walk_split_unit(&walk, &unit, binary);
        else
            walk_unit(&walk, &unit);
    }
    dwarf_names_finish(&names);
    arrfree(walk.scratch);
    return !walk.is_corrupt;
}
