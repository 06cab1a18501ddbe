/* Turns the parts of a recording into blobs: numbers and strings, compressed. */
#include <string.h>

#include "base/deflate.h"
#include "base/memory.h"
#include "user/store/schema.h"

static inline void put_number(uint8_t **bytes, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        arrput(*bytes, (uint8_t)(number | 0x80));
    arrput(*bytes, (uint8_t)number);
}

/* LAYOUT_NONE wraps around to 0. */
static void put_index(uint8_t **bytes, uint32_t index)
{
    put_number(bytes, (uint32_t)(index + 1));
}

static inline void put_change(uint8_t **bytes, uint32_t from, uint32_t to)
{
    uint32_t change = to - from;
    put_number(bytes, change << 1 ^ -(change >> 31));
}

static void put_bytes(uint8_t **bytes, const void *data, size_t size)
{
    put_number(bytes, size);
    if (size)
        memcpy(arraddnptr(*bytes, size), data, size);
}

static void put_string(uint8_t **bytes, const char *text)
{
    put_bytes(bytes, text, text ? strlen(text) : 0);
}

uint8_t *encode_blob(uint8_t *plain)
{
    uint8_t *blob = NULL;
    put_number(&blob, arrlenu(plain));
    deflate_zlib(&blob, plain, arrlenu(plain));
    arrfree(plain);
    return blob;
}

static void put_points(uint8_t **bytes, const struct layout_point *points)
{
    put_number(bytes, arrlenu(points));
    struct layout_point last = {0};
    array_each(point, points) {
        bool gap = point->address != last.address + last.size;
        bool new_scope = point->scope != last.scope;
        bool new_file = point->file != last.file;
        put_number(bytes, (uint64_t)point->size << 3 | gap << 2 | new_scope << 1 | new_file);
        if (gap)
            put_change(bytes, last.address + last.size, point->address);
        if (new_scope)
            put_change(bytes, last.scope, point->scope);
        if (new_file)
            put_index(bytes, point->file);
        put_change(bytes, last.line, point->line);
        last = *point;
    }
}

static void put_edges(uint8_t **bytes, const struct layout_edge *edges)
{
    put_number(bytes, arrlenu(edges));
    struct layout_edge last = {0};
    array_each(edge, edges) {
        bool starts_branch = edge == edges || edge->path == 0;
        put_number(bytes, starts_branch);
        if (starts_branch) {
            put_change(bytes, last.point, edge->point);
            put_change(bytes, last.address, edge->address);
            last = *edge;
        }
        put_change(bytes, last.address, edge->target);
    }
}

uint8_t *encode_layout(const struct layout *layout, const struct layout_file *files)
{
    uint8_t *bytes = NULL;
    put_number(&bytes, arrlenu(files));
    array_each(file, files) {
        put_string(&bytes, file->path);
        put_bytes(&bytes, file->checksum, file->has_checksum ? sizeof(file->checksum) : 0);
    }
    put_number(&bytes, arrlenu(layout->methods));
    array_each(method, layout->methods) {
        put_string(&bytes, method->name);
        put_string(&bytes, strcmp(method->name, method->title) != 0 ? method->title : NULL);
        put_index(&bytes, method->file);
        put_number(&bytes, method->line);
    }
    put_number(&bytes, arrlenu(layout->scopes));
    array_each(scope, layout->scopes) {
        put_number(&bytes, scope->method);
        size_t index = scope - layout->scopes;
        put_number(&bytes, scope->parent == LAYOUT_NONE ? 0 : index - scope->parent);
    }
    put_points(&bytes, layout->points);
    put_edges(&bytes, layout->edges);
    return encode_blob(bytes);
}

uint8_t *encode_hits(const struct recorded_module *module)
{
    uint8_t *bitmap = NULL;
    for (size_t point = 0; point < arrlenu(module->states); point++) {
        if (point % 8 == 0)
            arrput(bitmap, 0);
        bitmap[point / 8] |= (module->states[point] == POINT_HIT) << point % 8;
    }
    return encode_blob(bitmap);
}

uint8_t *encode_reasons(const struct recorded_module *module)
{
    uint8_t *bytes = NULL;
    size_t last = 0;
    for (size_t point = 0; point < arrlenu(module->states); point++) {
        bool partial = module->partial && module->partial[point];
        uint8_t reason = partial ? POINT_NOT_IN_ALL_RUNS : module->states[point];
        if (state_is_unobserved(reason)) {
            put_number(&bytes, point - last);
            put_number(&bytes, reason);
            last = point;
        }
    }
    return encode_blob(bytes);
}

uint8_t *encode_edge_states(const struct recorded_module *module)
{
    uint8_t *bytes = NULL;
    array_each(state, module->edge_states)
        put_number(&bytes, *state);
    return encode_blob(bytes);
}

/* The flag goes to the lowest bit, so that a small lower bound is a small number. */
static void put_counts(uint8_t **bytes, const uint64_t *counts)
{
    put_number(bytes, arrlenu(counts));
    array_each(count, counts)
        put_number(bytes, *count << 1 | count_is_bound(*count));
}

uint8_t *encode_counts(const struct recorded_module *module)
{
    uint8_t *bytes = NULL;
    put_counts(&bytes, module->counts);
    put_counts(&bytes, module->edge_counts);
    put_counts(&bytes, module->calls);
    return encode_blob(bytes);
}

uint8_t *encode_stacks(const struct recorded_stack *stacks)
{
    uint8_t *bytes = NULL;
    put_number(&bytes, arrlenu(stacks));
    array_each(stack, stacks) {
        put_number(&bytes, stack->method);
        put_number(&bytes, stack->cut);
        put_number(&bytes, arrlenu(stack->frames));
        array_each(frame, stack->frames) {
            put_string(&bytes, frame->function);
            put_string(&bytes, frame->file);
            put_number(&bytes, frame->line);
        }
    }
    return encode_blob(bytes);
}

uint8_t *encode_runs(const struct span_run *runs)
{
    uint8_t *bytes = NULL;
    put_number(&bytes, arrlenu(runs));
    uint64_t end = 0;
    array_each(run, runs) {
        put_number(&bytes, run->first - end);
        put_number(&bytes, run->end - run->first);
        put_number(&bytes, run->members);
        end = run->end;
    }
    return encode_blob(bytes);
}
