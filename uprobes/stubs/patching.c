/* The order of the steps keeps the process sound after each of them. */
#include "uprobes/stubs/patching.h"

#include <errno.h>
#include <sys/param.h>

#include "base/search.h"

enum {
    PAGE = 4096,
};

/* A copy of a process's code. */
struct window {
    uint8_t *bytes;
    uint32_t start, end;
};

static void window_deinit(struct window *window)
{
    free(window->bytes);
}

static struct window window_around(const struct stub *stub)
{
    const struct arena_patch *last = stub->patches ? &arrlast(stub->patches) : NULL;
    struct window window = {
        NULL, stub->blocks[0].start,
        MAX(stub->blocks[stub->block_count - 1].end, last ? last->offset + last->size : 0)};
    window.bytes = memory_allocate(window.end - window.start, 1);
    return window;
}

static uint8_t *window_at(const struct window *window, uint32_t offset)
{
    return window->bytes + (offset - window->start);
}

static int window_read(const struct window *window, struct remote *remote, uint64_t bias)
{
    return remote_read(remote, bias + window->start, window->bytes, window->end - window->start);
}

/* The kernel would cut a longer write at places that are not the borders of pages. */
static int window_write(const struct window *window, struct remote *remote, uint64_t bias)
{
    for (uint32_t start = window->start, end; start < window->end; start = end) {
        end = MIN(window->end, (start / PAGE + 1) * PAGE);
        if (remote_write(remote, bias + start, window_at(window, start), end - start))
            return -1;
    }
    return 0;
}

static void clear_breakpoints(const struct window *window, const struct stub *stub)
{
    for (const struct stub_block *block = stub->blocks; block < stub->blocks + stub->block_count;
         block++)
        if (block->site && *window_at(window, block->site) == BREAKPOINT)
            *window_at(window, block->site) = *stub_text_at(&stub->text, block->site).at;
}

bool patching_is_possible(struct remote *remote, const struct arena *arena, const struct stub *stub)
{
    SCOPED(window_deinit) struct window window = window_around(stub);
    if (window_read(&window, remote, arena->bias))
        return false;
    clear_breakpoints(&window, stub);
    for (const struct stub_block *block = stub->blocks; block < stub->blocks + stub->block_count;
         block++)
        if (memcmp(window_at(&window, block->start), stub_text_at(&stub->text, block->start).at,
                   block->end - block->start) != 0)
            return false;
    array_each(patch, stub->patches)
        if (memcmp(window_at(&window, patch->offset), patch->original, patch->size) != 0)
            return false;
    return true;
}

struct arrival {
    struct arena *arena;
    struct stub *const *stubs;
};

/* A thread at a patch is left there: it may be in a system call, which the kernel steps back to. */
static bool move_into_stub(struct resumption *resumption, void *context)
{
    const struct arrival *arrival = context;
    uint64_t offset = resumption->ip - arrival->arena->bias;
    array_each(stub, arrival->stubs) {
        const struct stub_block *block = stub_find_block(*stub, offset);
        if (!block || (offset == block->start && (block->flags & STUB_PATCHED)))
            continue;
        uint32_t at = offset == block->start ? (*stub)->labels[block - (*stub)->blocks]
                                             : stub_emit_tail(*stub, arrival->arena, offset);
        resumption->ip = arrival->arena->address + at;
        errno = ENOSPC;
        return at;
    }
    return true;
}

int patching_apply(struct remote *remote, struct arena *arena, struct stub *const *stubs)
{
    if (remote_move_resumptions(remote, move_into_stub, &(struct arrival){arena, stubs}))
        return -1;
    array_each(stub, stubs) {
        SCOPED(window_deinit) struct window window = window_around(*stub);
        if (window_read(&window, remote, arena->bias))
            return -1;
        clear_breakpoints(&window, *stub);
        array_each(patch, (*stub)->patches)
            memcpy(window_at(&window, patch->offset), patch->written, patch->size);
        if (window_write(&window, remote, arena->bias))
            return -1;
    }
    return 0;
}

int patching_count(int memory, const struct arena *arena, const struct stub *stub)
{
    SCOPED(window_deinit) struct window window = window_around(stub);
    size_t size = window.end - window.start;
    if (pread(memory, window.bytes, size, (off_t)(arena->bias + window.start)) != (ssize_t)size)
        return -1;
    int count = 0;
    array_each(patch, stub->patches)
        count += memcmp(window_at(&window, patch->offset), patch->written, patch->size) == 0;
    return count;
}

/* An arena as the process has it. */
struct departure {
    struct remote *remote;
    uint64_t address;
    struct arena_header header;
    struct arena_place *places;
    struct arena_patch *patches; /* in order */
};

static void departure_deinit(struct departure *departure)
{
    arrfree(departure->places);
    arrfree(departure->patches);
}

/* After a dlclose, anything may have taken the library's place. */
static bool is_in_module(const struct departure *departure, uint64_t address)
{
    const struct mapping *mappings = remote_target(departure->remote)->mappings;
    size_t index = array_lower_bound(mappings, end, address + 1);
    const struct mapping *mapping = index < arrlenu(mappings) ? &mappings[index] : NULL;
    return mapping && mapping->start <= address && !mapping->shared &&
           mapping->inode == departure->header.inode &&
           mapping->start - mapping->offset == departure->header.bias;
}

static int read_arena(struct departure *departure)
{
    const struct arena_header *header = &departure->header;
    if (remote_read(departure->remote, departure->address, &departure->header, sizeof(*header)))
        return -1;
    uint64_t places_size = header->place_count * sizeof(struct arena_place);
    uint64_t patches_size = header->patch_count * sizeof(struct arena_patch);
    /* Its covtrace was killed before it wrote anything. */
    if (!header->magic && !header->patch_count)
        return 0;
    errno = EPROTO;
    if (header->magic != ARENA_MAGIC || header->size > ARENA_SIZE_LIMIT ||
        places_size + patches_size > header->size)
        return -1;
    arrsetlen(departure->places, header->place_count);
    arrsetlen(departure->patches, header->patch_count);
    if (remote_read(departure->remote, departure->address + sizeof(*header), departure->places,
                    places_size) ||
        remote_read(departure->remote, departure->address + header->patches, departure->patches,
                    patches_size))
        return -1;
    errno = EPROTO;
    array_each(patch, departure->patches)
        if (patch->size > PATCH_SIZE_LIMIT)
            return -1;
    size_t count = 0;
    array_each(patch, departure->patches)
        if (is_in_module(departure, header->bias + patch->offset))
            departure->patches[count++] = *patch;
    array_truncate(departure->patches, count);
    array_sort(departure->patches, arena_patch_compare);
    return 0;
}

static bool is_written(const struct departure *departure, const struct arena_patch *patch)
{
    uint8_t bytes[PATCH_SIZE_LIMIT];
    return !remote_read(departure->remote, departure->header.bias + patch->offset, bytes,
                        patch->size) &&
           memcmp(bytes, patch->written, patch->size) == 0;
}

/* A trampoline lies in the middle of the instructions that are about to come back. */
static bool move_off_trampoline(struct resumption *resumption, void *context)
{
    const struct departure *departure = context;
    uint64_t offset = resumption->ip - departure->header.bias;
    size_t index = array_lower_bound(departure->patches, offset, offset);
    const struct arena_patch *patch =
        index < arrlenu(departure->patches) ? &departure->patches[index] : NULL;
    if (patch && patch->offset == offset && patch->is_trampoline && is_written(departure, patch))
        resumption->ip = stub_follow(patch, resumption->ip);
    return true;
}

static bool move_out_of_stub(struct resumption *resumption, void *context)
{
    const struct departure *departure = context;
    uint64_t at = resumption->ip - departure->address;
    const struct arena_place *place =
        at < departure->header.size ? arena_find_place(departure->places, at) : NULL;
    if (!place)
        return true;
    uint64_t top = 0;
    remote_read(departure->remote, resumption->sp, &top, sizeof(top));
    stub_step_back(resumption, place, top);
    resumption->ip = departure->header.bias + (int32_t)place->original + (at - place->at);
    return true;
}

/* A page that has been dropped and read anew lacks its patches, and is left alone. */
static int restore_code(const struct departure *departure)
{
    const struct arena_patch *patches = departure->patches;
    for (size_t first = 0, next = 0; first < arrlenu(patches); first = next) {
        uint8_t bytes[PAGE + PATCH_SIZE_LIMIT];
        struct window window = {bytes, patches[first].offset, 0};
        for (; next < arrlenu(patches) && patches[next].offset / PAGE == window.start / PAGE;
             next++)
            window.end = MAX(window.end, patches[next].offset + patches[next].size);
        if (window.end < window.start ||
            window_read(&window, departure->remote, departure->header.bias))
            continue;
        bool has_changed = false;
        for (const struct arena_patch *patch = &patches[first]; patch < &patches[next]; patch++) {
            if (memcmp(window_at(&window, patch->offset), patch->written, patch->size) != 0)
                continue;
            memcpy(window_at(&window, patch->offset), patch->original, patch->size);
            has_changed = true;
        }
        if (has_changed && window_write(&window, departure->remote, departure->header.bias))
            return -1;
    }
    return 0;
}

int patching_undo(struct remote *remote, uint64_t address)
{
    SCOPED(departure_deinit) struct departure departure = {.remote = remote, .address = address};
    return read_arena(&departure) ||
                   remote_move_resumptions(remote, move_off_trampoline, &departure) ||
                   restore_code(&departure) ||
                   remote_move_resumptions(remote, move_out_of_stub, &departure)
               ? -1
               : 0;
}

bool patching_is_arena(const struct mapping *mapping)
{
    return mapping->shared && mapping->executable && !mapping->offset &&
           strcmp(mapping->path, "/memfd:" ARENA_NAME) == 0;
}
