/*
 * Reads CoreCLR's record of which methods it has inlined into which. The runtime keeps one for each
 * module, to serve ReJIT, and no interface shows it. So its place is found by what it holds: in the
 * core library, a hash table whose keys are all that library's functions. Memory is read through a
 * pipe, which turns a wrong guess into an error, and nothing that is read is ever followed blindly
 * or handed to the runtime. Where anything does not fit, the caller assumes the worst.
 */
#include <fcntl.h>
#include <string.h>

#include "user/runtimes/inside/coreclr.h"

enum {
    MODULE_SIZE = 1536,
    MAP_SIZE = 160,
    TABLE_LIMIT = 1 << 22,
    INLINER_LIMIT = 1 << 20,
    CORE_METHOD_LIMIT = 1 << 17,
    READ_ATTEMPTS = 3,
};

struct hash_table {
    uintptr_t cells;
    uint32_t size, count, occupied, limit;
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
    bool is_indirect = peek(peeker, entry.capacity, &inner, sizeof(inner.class)) &&
                       peek(peeker, entry.function, &inner, sizeof(inner)) &&
                       (uint32_t)entry.capacity > INLINER_LIMIT;
    if (!is_indirect)
        return read_inliners(peeker, address, &entry, pairs);
    words_add(pairs, inner.function);
    words_add(pairs, 0);
    return true;
}

static bool read_table(const struct peeker *peeker, uintptr_t address, struct words *pairs)
{
    struct hash_table table, afterwards;
    if (!peek(peeker, address, &table, sizeof(table)) || table.size > TABLE_LIMIT ||
        table.count > table.occupied || table.occupied > table.limit || table.limit > table.size)
        return false;
    uint32_t count = 0;
    for (size_t index = 0; index < table.size; index++) {
        uintptr_t cell;
        if (!peek(peeker, table.cells + index * sizeof(cell), &cell, sizeof(cell)))
            return false;
        if (!cell || cell == UINTPTR_MAX)
            continue;
        if (!read_entry(peeker, cell, pairs))
            return false;
        count++;
    }
    return count == table.count && !pairs->failed &&
           peek(peeker, address, &afterwards, sizeof(afterwards)) &&
           afterwards.cells == table.cells;
}

static bool read_map(const struct peeker *peeker, const struct inlining_layout *layout,
                     uintptr_t module, struct words *pairs, int attempts)
{
    uintptr_t map;
    if (!peek(peeker, module + layout->map, &map, sizeof(map)))
        return false;
    /* The compiler may be adding to it. */
    while (attempts--) {
        words_deinit(pairs);
        if (read_table(peeker, map + layout->table, pairs))
            return true;
    }
    return false;
}

bool inlining_read(const struct inlining_layout *layout, uintptr_t module, struct words *pairs)
{
    SCOPED(peeker_deinit) struct peeker peeker = {{-1, -1}};
    return pipe2(peeker.ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
           read_map(&peeker, layout, module, pairs, READ_ATTEMPTS);
}

static void list_core_functions(const struct profiler *profiler, struct words *functions)
{
    for (uint32_t row = 1; row < CORE_METHOD_LIMIT; row++) {
        uintptr_t function;
        if (CALL(profiler->info, GET_FUNCTION_FROM_TOKEN, profiler->core_library,
                 METHOD_TOKEN_BASE + row, &function) >= 0)
            words_add(functions, function);
    }
    words_sort(functions);
}

/* Classes go on loading meanwhile, so a few keys may be missing from the list. */
static bool has_these_keys(const struct words *pairs, const struct words *functions)
{
    size_t known = 0;
    for (size_t index = 0; index < pairs->count; index += 2)
        known += words_hold(functions, pairs->items[index]);
    return known > pairs->count / 4;
}

/*
 * A young process has inlined nothing, and its map is known by its shape: the module's allocator,
 * then two empty tables. It counts only if nothing else in the module has that shape.
 */
static bool find_empty_map(const struct peeker *peeker, uintptr_t module,
                           struct inlining_layout *layout)
{
    static const struct hash_table empty[2];
    uintptr_t fields[MODULE_SIZE / sizeof(uintptr_t)];
    size_t found = 0;
    if (!peek(peeker, module, fields, sizeof(fields)))
        return false;
    for (size_t index = 0; index < COUNT_OF(fields); index++) {
        struct {
            uintptr_t allocator;
            struct hash_table tables[2];
        } map;
        if (!peek(peeker, fields[index], &map, sizeof(map)) || !map.allocator ||
            !memmem(fields, index * sizeof(*fields), &map.allocator, sizeof(map.allocator)) ||
            memcmp(map.tables, empty, sizeof(empty)) != 0)
            continue;
        *layout = (struct inlining_layout){index * sizeof(*fields), sizeof(map) - sizeof(*empty)};
        found++;
    }
    return found == 1;
}

bool inlining_find_layout(const struct profiler *profiler, struct inlining_layout *layout)
{
    SCOPED(peeker_deinit) struct peeker peeker = {{-1, -1}};
    if (!profiler->core_library || pipe2(peeker.ends, O_CLOEXEC | O_NONBLOCK))
        return false;
    SCOPED_WORDS functions = {0};
    SCOPED_WORDS pairs = {0};
    list_core_functions(profiler, &functions);
    for (layout->map = 0; layout->map < MODULE_SIZE; layout->map += sizeof(uintptr_t))
        for (layout->table = 0; layout->table < MAP_SIZE; layout->table += sizeof(uintptr_t))
            if (read_map(&peeker, layout, profiler->core_library, &pairs, READ_ATTEMPTS) &&
                has_these_keys(&pairs, &functions))
                return true;
    return find_empty_map(&peeker, profiler->core_library, layout);
}
