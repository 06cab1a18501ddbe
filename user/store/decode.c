/* Turns untrusted blobs back into the parts of a recording, checking every size and index. */
#include <string.h>

#include "base/deflate.h"
#include "base/memory.h"
#include "base/reader.h"
#include "user/store/schema.h"

enum {
    STRING_OVERHEAD = 32,
};

struct cursor {
    uint8_t *plain;
    struct reader reader;
    size_t *budget;
};

static void cursor_deinit(struct cursor *cursor)
{
    free(cursor->plain);
}

static inline bool require(struct cursor *cursor, bool condition)
{
    if (!condition)
        reader_fail(&cursor->reader);
    return condition;
}

static bool is_complete(const struct cursor *cursor)
{
    return !cursor->reader.failed && reader_left(&cursor->reader) == 0;
}

static uint64_t get_below(struct cursor *cursor, uint64_t limit)
{
    uint64_t number = reader_uleb(&cursor->reader);
    return require(cursor, number < limit) ? number : 0;
}

/* An index into `count` items, or LAYOUT_NONE. */
static uint32_t get_index(struct cursor *cursor, size_t count)
{
    return (uint32_t)get_below(cursor, count + 1) - 1;
}

static inline uint32_t get_change(struct cursor *cursor, uint32_t from)
{
    uint32_t folded = reader_uleb(&cursor->reader);
    return from + (folded >> 1 ^ -(folded & 1));
}

/* How many items follow, each of which takes a byte at least here, and `size` in memory. */
static size_t get_count(struct cursor *cursor, size_t size)
{
    uint64_t count = reader_uleb(&cursor->reader);
    bool fits = count <= reader_left(&cursor->reader);
    return require(cursor, fits && budget_spend(cursor->budget, count * size)) ? count : 0;
}

static char *get_string(struct cursor *cursor)
{
    size_t size = get_count(cursor, 1);
    char *text = memory_allocate(size + 1, 1);
    if (size)
        memcpy(text, reader_bytes(&cursor->reader, size), size);
    return text;
}

/* The empty string stands for NULL. */
static char *get_optional_string(struct cursor *cursor)
{
    SCOPED_MEMORY char *text = get_string(cursor);
    return *text ? take(text, NULL) : NULL;
}

static struct cursor unpack(struct blob blob)
{
    struct cursor cursor = {.reader = reader_make(blob.bytes, blob.size), .budget = blob.budget};
    uint64_t size = reader_uleb(&cursor.reader);
    if (!require(&cursor, budget_spend(blob.budget, size)))
        return cursor;
    cursor.plain = memory_resize(NULL, size);
    bool is_whole = inflate_zlib(cursor.reader, cursor.plain, size);
    cursor.reader = reader_make(cursor.plain, size);
    require(&cursor, is_whole);
    return cursor;
}

static void get_files(struct cursor *cursor, struct layout *layout)
{
    for (size_t left = get_count(cursor, sizeof(*layout->files) + STRING_OVERHEAD); left; left--) {
        struct layout_file file = {.path = get_string(cursor)};
        size_t size = get_count(cursor, 0);
        file.has_checksum = size && require(cursor, size == sizeof(file.checksum));
        if (file.has_checksum)
            memcpy(file.checksum, reader_bytes(&cursor->reader, size), size);
        arrput(layout->files, file);
    }
}

static void get_methods(struct cursor *cursor, struct layout *layout)
{
    size_t left = get_count(cursor, sizeof(*layout->methods) + 2 * STRING_OVERHEAD);
    for (; left; left--) {
        struct layout_method method = {.name = get_string(cursor)};
        method.title = get_optional_string(cursor) ?: string_copy(method.name);
        method.file = get_index(cursor, arrlenu(layout->files));
        method.line = reader_uleb(&cursor->reader);
        arrput(layout->methods, method);
    }
}

static void get_scopes(struct cursor *cursor, struct layout *layout)
{
    size_t count = get_count(cursor, sizeof(*layout->scopes));
    for (size_t index = 0; index < count; index++) {
        struct layout_scope scope = {.method = get_below(cursor, arrlenu(layout->methods))};
        size_t distance = get_below(cursor, index + 1);
        scope.parent = distance ? index - distance : LAYOUT_NONE;
        arrput(layout->scopes, scope);
    }
}

static void get_points(struct cursor *cursor, struct layout *layout)
{
    size_t count = get_count(cursor, sizeof(*layout->points));
    arrsetlen(layout->points, count);
    struct layout_point last = {0};
    array_each(point, layout->points) {
        uint64_t head = reader_uleb(&cursor->reader);
        uint32_t follows = last.address + last.size;
        last.address = head & 4 ? get_change(cursor, follows) : follows;
        last.size = head >> 3;
        if (head & 2)
            last.scope = get_change(cursor, last.scope);
        if (head & 1)
            last.file = get_index(cursor, arrlenu(layout->files));
        last.line = get_change(cursor, last.line);
        require(cursor, last.scope < arrlenu(layout->scopes) &&
                            (last.file == LAYOUT_NONE || last.file < arrlenu(layout->files)));
        *point = last;
    }
}

static void get_edges(struct cursor *cursor, struct layout *layout)
{
    size_t count = get_count(cursor, sizeof(*layout->edges));
    arrsetlen(layout->edges, count);
    struct layout_edge last = {.path = LAYOUT_NONE};
    array_each(edge, layout->edges) {
        bool starts_branch = get_below(cursor, 2);
        if (starts_branch) {
            last.point = get_change(cursor, last.point);
            last.address = get_change(cursor, last.address);
        }
        last.path = starts_branch ? 0 : last.path + 1;
        last.target = get_change(cursor, last.address);
        require(cursor, last.point < arrlenu(layout->points));
        *edge = last;
    }
}

bool decode_layout(struct layout *layout, struct blob blob)
{
    SCOPED(cursor_deinit) struct cursor cursor = unpack(blob);
    get_files(&cursor, layout);
    get_methods(&cursor, layout);
    get_scopes(&cursor, layout);
    get_points(&cursor, layout);
    get_edges(&cursor, layout);
    return is_complete(&cursor);
}

bool decode_states(struct recorded_module *module, struct blob hits, struct blob reasons)
{
    size_t count = arrlenu(module->layout.points);
    SCOPED(cursor_deinit) struct cursor bitmap = unpack(hits);
    if (bitmap.reader.failed || reader_left(&bitmap.reader) != (count + 7) / 8)
        return false;
    arrsetlen(module->states, count);
    arrsetlen(module->partial, count);
    for (size_t point = 0; point < count; point++) {
        module->states[point] =
            bitmap.plain[point / 8] >> point % 8 & 1 ? POINT_HIT : POINT_NOT_HIT;
        module->partial[point] = false;
    }

    SCOPED(cursor_deinit) struct cursor cursor = unpack(reasons);
    for (size_t point = 0; reader_left(&cursor.reader);) {
        point += get_below(&cursor, count - point);
        enum point_state reason = get_below(&cursor, POINT_STATE_COUNT);
        if (!require(&cursor, state_is_unobserved(reason)))
            break;
        module->partial[point] = module->states[point] == POINT_HIT;
        module->states[point] = state_join(module->states[point], reason);
    }
    return is_complete(&cursor);
}

bool decode_edge_states(struct recorded_module *module, struct blob blob)
{
    SCOPED(cursor_deinit) struct cursor cursor = unpack(blob);
    for (size_t left = arrlenu(module->layout.edges); left; left--)
        arrput(module->edge_states, get_below(&cursor, POINT_STATE_COUNT));
    return is_complete(&cursor);
}

static void get_counts(struct cursor *cursor, uint64_t **counts, size_t expected)
{
    size_t length = get_count(cursor, sizeof(**counts));
    if (!length || !require(cursor, length == expected))
        return;
    arrsetlen(*counts, length);
    array_each(count, *counts) {
        uint64_t number = reader_uleb(&cursor->reader);
        *count = number >> 1 | (number & 1 ? COUNT_AT_LEAST : 0);
    }
}

bool decode_counts(struct recorded_module *module, struct blob blob)
{
    SCOPED(cursor_deinit) struct cursor cursor = unpack(blob);
    get_counts(&cursor, &module->counts, arrlenu(module->layout.points));
    get_counts(&cursor, &module->edge_counts, arrlenu(module->layout.edges));
    get_counts(&cursor, &module->calls, arrlenu(module->layout.methods));
    return is_complete(&cursor);
}

bool decode_stacks(struct recorded_module *module, struct blob blob)
{
    SCOPED(cursor_deinit) struct cursor cursor = unpack(blob);
    for (size_t stacks = get_count(&cursor, sizeof(*module->stacks)); stacks; stacks--) {
        struct recorded_stack stack = {0};
        stack.method = get_below(&cursor, arrlenu(module->layout.methods));
        stack.cut = get_below(&cursor, 2);
        size_t frames = get_count(&cursor, sizeof(*stack.frames) + 2 * STRING_OVERHEAD);
        for (; frames; frames--) {
            struct recorded_frame frame = {.function = get_string(&cursor)};
            frame.file = get_optional_string(&cursor);
            frame.line = reader_uleb(&cursor.reader);
            arrput(stack.frames, frame);
        }
        arrput(module->stacks, stack);
    }
    return is_complete(&cursor);
}

bool decode_runs(struct span_run **runs, const struct recorded_module *modules, uint64_t members,
                 struct blob blob)
{
    SCOPED(cursor_deinit) struct cursor cursor = unpack(blob);
    size_t count = get_count(&cursor, sizeof(**runs));
    arrsetlen(*runs, count);
    uint64_t limit = span_position(arrlenu(modules), 0);
    uint64_t end = 0;
    array_each(run, *runs) {
        run->first = end + get_below(&cursor, limit - end);
        run->end = end = run->first + get_below(&cursor, UINT32_MAX);
        run->members = reader_uleb(&cursor.reader);
        uint32_t module = span_run_module(run);
        if (cursor.reader.failed || run->end == run->first || run->members & ~members ||
            run->end > span_position(module, arrlenu(modules[module].states)))
            return false;
    }
    return is_complete(&cursor);
}
