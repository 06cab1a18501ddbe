/* Named address ranges that may overlap, where the range that was added last wins. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a full table calls an address that it has no name for. */
#define NAME_TABLE_FULL "[over the limit of 2 million names or 256 MiB]"

struct named_range {
    uint64_t start, end;
    uint64_t reach; /* the greatest `end` up to here, in the sorted part */
    size_t name;    /* an index in `names`, so it also tells the order of arrival */
};

/* Starts out zeroed. */
struct name_table {
    struct named_range *ranges;
    size_t sorted_count;
    bool is_full; /* names have been left out, and it takes no more */
    char *names;
};

void name_table_add(struct name_table *table, uint64_t start, uint64_t size, const char *name);

/* NULL for an address in no range. The name lasts until the table changes. */
const char *name_table_find(struct name_table *table, uint64_t address);

void name_table_deinit(struct name_table *table);
