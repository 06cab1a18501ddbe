/* Reads /proc/kallsyms, which gives no sizes: a function ends where the next symbol starts. */
#include "symbolize/kernel_names.h"

#include <ctype.h>
#include <string.h>

#include "base/search.h"

enum {
    LARGEST_FUNCTION = 1 << 17,
};

static int compare_starts(const void *first, const void *second)
{
    const struct named_range *left = first, *right = second;
    return ORDER(left->start, right->start) ?: ORDER(left->name, right->name);
}

void kernel_names_read(struct name_table *table, FILE *listing)
{
    SCOPED_MEMORY char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, listing) > 0;) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);
        if (!start || strnlen(rest, 4) < 4 || !strchr("tw", tolower((unsigned char)rest[1])))
            continue;
        rest += 3;
        rest[strcspn(rest, " \t\n")] = '\0';
        name_table_add(table, start, LARGEST_FUNCTION, rest);
    }
    array_sort(table->ranges, compare_starts);
    for (size_t index = 1; index < arrlenu(table->ranges); index++)
        if (table->ranges[index - 1].end > table->ranges[index].start)
            table->ranges[index - 1].end = table->ranges[index].start;
}
