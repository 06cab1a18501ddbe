/* Lays an arena out, and fills it. Its size is generous, as only the pages in use take memory. */
#include "uprobes/stubs/arena.h"

#include <string.h>
#include <sys/param.h>

#include "base/search.h"

enum {
    /* For each block and outcome. */
    PLACES_EACH = 8,
    PATCHES_EACH = 2,
    CODE_EACH = 48,
    SPARE_COUNT = 16384, /* for the tails that threads are moved to */
};

static struct arena_part lay_out(uint64_t *size, uint64_t length, uint64_t alignment)
{
    uint64_t start = take(*size, roundup(*size + length, alignment));
    return (struct arena_part){start, start, *size};
}

int arena_init(struct arena *arena, struct allocator **allocators, struct remote *remote,
               const struct arena_request *request, struct error *error)
{
    uint64_t count = request->block_count + request->outcome_count + SPARE_COUNT;
    uint64_t size = sizeof(struct arena_header), page = getpagesize();
    *arena = (struct arena){.bias = request->bias, .inode = request->inode};
    arena->places = lay_out(&size, count * PLACES_EACH * sizeof(struct arena_place), page);
    arena->patches = lay_out(&size, count * PATCHES_EACH * sizeof(struct arena_patch), page);
    arena->code = lay_out(&size, request->end - request->start + count * CODE_EACH, page);
    arena->counters = lay_out(&size, count * sizeof(uint64_t), ALLOCATOR_GRAIN);
    if (size > ARENA_SIZE_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "its stubs would need more than 1 GB of addresses");

    struct allocator_request wanted = {ARENA_NAME, arena->code.end, size - arena->code.end,
                                       request->bias + request->start,
                                       request->bias + request->end};
    arena->id = allocator_create(allocators, remote, &wanted, error);
    if (arena->id < 0)
        return -1;
    arena->view = (*allocators)[arena->id].view;
    arena->address = (*allocators)[arena->id].address;
    arena->is_atomic = remote_target(remote)->thread_count > 1;
    arena_publish(arena);
    return 0;
}

void arena_deinit(struct arena *arena)
{
    arrfree(arena->all_places);
    arrfree(arena->increments);
}

uint32_t arena_add(struct arena *arena, struct arena_part *part, const void *bytes, size_t size)
{
    arena->is_full |= part->next + size > part->end;
    if (arena->is_full)
        return part->start;
    memcpy(arena->view + part->next, bytes, size);
    return take(part->next, part->next + size);
}

void arena_add_place(struct arena *arena, uint32_t original, uint16_t pushed, uint16_t saved)
{
    struct arena_place place = {arena->code.next, original, pushed, saved};
    const struct arena_place *last = arena->all_places ? &arrlast(arena->all_places) : NULL;
    if (last && last->original + (place.at - last->at) == original && last->pushed == pushed &&
        last->saved == saved)
        return;
    arena_add(arena, &arena->places, &place, sizeof(place));
    if (!arena->is_full)
        arrput(arena->all_places, place);
}

void arena_publish(struct arena *arena)
{
    *(struct arena_header *)arena->view = (struct arena_header){
        .magic = ARENA_MAGIC,
        .bias = arena->bias,
        .inode = arena->inode,
        .size = arena->counters.end,
        .place_count = arrlenu(arena->all_places),
        .patches = arena->patches.start,
        .patch_count = (arena->patches.next - arena->patches.start) / sizeof(struct arena_patch),
    };
}

const struct arena_place *arena_find_place(const struct arena_place *places, uint64_t at)
{
    size_t next = array_lower_bound(places, at, at + 1);
    return next ? &places[next - 1] : NULL;
}

int arena_patch_compare(const void *left, const void *right)
{
    return ORDER(((const struct arena_patch *)left)->offset,
                 ((const struct arena_patch *)right)->offset);
}
