/*
 * Reads CoreCLR's record of which methods it has inlined into which. The runtime keeps one for each
 * module, to serve ReJIT, and no interface shows it. So it is found by its shape, as the one field
 * of the core library's module that leads to a well-formed map of that library's functions.
 * Memory is read through a pipe, which turns a wrong guess into an error, and nothing that is read
 * is handed to the runtime. Where anything does not fit, the caller assumes the worst.
 */
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "user/runtimes/inside/coreclr.h"

enum {
    MODULE_FIELD_LIMIT = 192,
    SAMPLE_SIZE = 64,
    TABLE_LIMIT = 1 << 22,
    INLINER_LIMIT = 1 << 20,
    CORE_METHOD_LIMIT = 1 << 17,
    READ_ATTEMPTS = 10,
    CLASS_DISTANCE = 1 << 20, /* the two kinds of object have their classes in one library */
};

struct hash_table {
    uintptr_t cells;
    uint32_t size, count, occupied, limit;
};

struct map {
    uintptr_t allocator; /* which the module also points to */
    struct hash_table allocators, inlinees;
};

/* The inliners follow it. A cell may instead hold an object that points to one of these. */
struct entry {
    uintptr_t class;
    uintptr_t capacity; /* in the lower half */
    uintptr_t function;
};

struct peeker {
    int ends[2];
};

static void peeker_deinit(struct peeker *peeker)
{
    guard_close(&peeker->ends[0]);
    guard_close(&peeker->ends[1]);
}

static bool peek(const struct peeker *peeker, uintptr_t address, void *value, size_t size)
{
    ssize_t written = write(peeker->ends[1], (const void *)address, size);
    return written > 0 && read(peeker->ends[0], value, written) == (ssize_t)size;
}

/* An array that is not full ends with a null and the number in use. */
static bool read_inliners(const struct peeker *peeker, uintptr_t address, const struct entry *entry,
                          struct words *pairs)
{
    uint32_t capacity = entry->capacity;
    uintptr_t inliner = 0;
    for (size_t index = 0; index < capacity && capacity <= INLINER_LIMIT; index++) {
        if (!peek(peeker, address + sizeof(*entry) + index * sizeof(inliner), &inliner,
                  sizeof(inliner)))
            return false;
        if (inliner <= capacity)
            return index > 0;
        words_add(pairs, entry->function);
        words_add(pairs, inliner);
    }
    return inliner;
}

/* Inliners that can be unloaded are kept elsewhere, and the entry then lies one step further. */
static bool read_entry(const struct peeker *peeker, uintptr_t address, struct words *pairs)
{
    struct entry entry, inner;
    if (!peek(peeker, address, &entry, sizeof(entry)))
        return false;
    /* An entry has a function there, which does not begin with a class as an entry does. */
    bool is_indirect = peek(peeker, entry.function, &inner, sizeof(inner)) &&
                       inner.class - entry.class + CLASS_DISTANCE < 2 * CLASS_DISTANCE;
    if (!is_indirect)
        return read_inliners(peeker, address, &entry, pairs);
    words_add(pairs, inner.function);
    words_add(pairs, 0);
    return true;
}

static bool is_table(const struct hash_table *table)
{
    return !table->cells == !table->size && table->size <= TABLE_LIMIT &&
           table->count <= table->occupied && table->occupied <= table->limit &&
           table->limit <= table->size;
}

/* Stops after `limit` entries. */
static bool read_table(const struct peeker *peeker, uintptr_t address, uint32_t limit,
                       struct words *pairs)
{
    struct hash_table table, afterwards;
    if (!peek(peeker, address, &table, sizeof(table)) || !is_table(&table))
        return false;
    uint32_t count = 0;
    for (size_t index = 0; index < table.size && count < limit; index++) {
        uintptr_t cell;
        if (!peek(peeker, table.cells + index * sizeof(cell), &cell, sizeof(cell)))
            return false;
        if (!cell || cell == UINTPTR_MAX)
            continue;
        if (!read_entry(peeker, cell, pairs))
            return false;
        count++;
    }
    return (count >= table.count || count == limit) && !pairs->failed &&
           peek(peeker, address, &afterwards, sizeof(afterwards)) &&
           afterwards.cells == table.cells;
}

static bool read_map(const struct peeker *peeker, uintptr_t map, uint32_t limit,
                     struct words *pairs)
{
    /* The compiler may be adding to it. */
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        words_deinit(pairs);
        if (read_table(peeker, map + offsetof(struct map, inlinees), limit, pairs))
            return true;
        poll(NULL, 0, 1);
    }
    return false;
}

bool inlining_read(size_t field, uintptr_t module, struct words *pairs)
{
    SCOPED(peeker_deinit) struct peeker peeker = {{-1, -1}};
    uintptr_t map;
    return pipe2(peeker.ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
           peek(&peeker, module + field, &map, sizeof(map)) &&
           read_map(&peeker, map, TABLE_LIMIT, pairs);
}

/* The runtime gives no ids for generic methods, so a few keys may all be unknown. */
static bool holds_core_functions(const struct profiler *profiler, const struct words *pairs)
{
    SCOPED_WORDS keys = {0};
    for (size_t index = 0; index < pairs->count; index += 2)
        words_add(&keys, pairs->items[index]);
    words_sort(&keys);
    for (uint32_t row = 1; row < CORE_METHOD_LIMIT && keys.count >= SAMPLE_SIZE; row++) {
        uintptr_t function;
        if (CALL(profiler->info, GET_FUNCTION_FROM_TOKEN, profiler->core_library,
                 METHOD_TOKEN_BASE + row, &function) >= 0 &&
            words_hold(&keys, function))
            return true;
    }
    return keys.count < SAMPLE_SIZE;
}

size_t inlining_find_field(const struct profiler *profiler)
{
    SCOPED(peeker_deinit) struct peeker peeker = {{-1, -1}};
    uintptr_t fields[MODULE_FIELD_LIMIT];
    if (pipe2(peeker.ends, O_CLOEXEC | O_NONBLOCK) ||
        !peek(&peeker, profiler->core_library, fields, sizeof(fields)))
        return 0;
    size_t field = 0, count = 0;
    for (size_t index = 0; index < COUNT_OF(fields); index++) {
        struct map map;
        SCOPED_WORDS pairs = {0};
        if (peek(&peeker, fields[index], &map, sizeof(map)) && map.allocator &&
            memmem(fields, index * sizeof(*fields), &map.allocator, sizeof(map.allocator)) &&
            is_table(&map.allocators) && is_table(&map.inlinees) &&
            read_map(&peeker, fields[index], SAMPLE_SIZE, &pairs) &&
            holds_core_functions(profiler, &pairs)) {
            field = index * sizeof(*fields);
            count++;
        }
    }
    return count == 1 ? field : 0;
}
