/* Named address ranges: a sorted part, and a short tail of recent ones. */
#include "symbolize/name_table.h"

#include <string.h>

#include "base/search.h"

enum {
    TAIL_LIMIT = 256,
    RANGE_LIMIT = 2000000,
    NAMES_SIZE_LIMIT = 256 << 20,
};

void name_table_add(struct name_table *table, uint64_t start, uint64_t size, const char *name)
{
    struct named_range range = {.start = start, .end = start + size, .name = arrlenu(table->names)};
    size_t length = strlen(name) + 1;
    table->is_full |=
        arrlenu(table->ranges) == RANGE_LIMIT || arrlenu(table->names) + length > NAMES_SIZE_LIMIT;
    if (table->is_full)
        return;
    memcpy(arraddnptr(table->names, length), name, length);
    arrput(table->ranges, range);
}

static int compare_starts(const void *first, const void *second)
{
    const struct named_range *left = first, *right = second;
    return ORDER(left->start, right->start);
}

static void sort(struct name_table *table)
{
    array_sort(table->ranges, compare_starts);
    uint64_t reach = 0;
    array_each(range, table->ranges)
        range->reach = reach = range->end > reach ? range->end : reach;
    table->sorted_count = arrlenu(table->ranges);
}

static int compare_to_next(const void *address, const void *element)
{
    const struct named_range *range = element;
    return *(const uint64_t *)address < range[0].start
               ? -1
               : *(const uint64_t *)address >= range[1].start;
}

static const char *search(struct name_table *table, uint64_t address)
{
    if (arrlenu(table->ranges) - table->sorted_count > TAIL_LIMIT)
        sort(table);
    const struct named_range *ranges = table->ranges, *best = NULL;
    for (size_t index = arrlenu(ranges); index-- > table->sorted_count;)
        if (ranges[index].start <= address && address < ranges[index].end)
            return table->names + ranges[index].name;
    if (!table->sorted_count || address < ranges->start)
        return NULL;

    /* The last range that starts at or before the address, and those before it that reach it. */
    const struct named_range *last =
        bsearch(&address, ranges, table->sorted_count - 1, sizeof(*ranges), compare_to_next);
    size_t count = last ? (size_t)(last - ranges) + 1 : table->sorted_count;
    while (count-- && ranges[count].reach > address)
        if (address < ranges[count].end && (!best || ranges[count].name > best->name))
            best = &ranges[count];
    return best ? table->names + best->name : NULL;
}

const char *name_table_find(struct name_table *table, uint64_t address)
{
    return search(table, address) ?: table->is_full ? NAME_TABLE_FULL : NULL;
}

void name_table_deinit(struct name_table *table)
{
    arrfree(table->ranges);
    arrfree(table->names);
    *table = (struct name_table){0};
}
