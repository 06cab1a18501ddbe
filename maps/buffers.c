/* Hit buffers. */
#include "maps/buffers.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "base/memory.h"

enum {
    BUFFER_PAGE_SIZE = sizeof(struct slot) * SLOTS_PER_PAGE,
    SLOTS_WITH_TALLY = 1 + sizeof(struct slot_tally) / sizeof(struct slot),
};

static uint32_t page_count_of(uint32_t slot_count)
{
    return 1 + (slot_count + SLOTS_PER_PAGE - 1) / SLOTS_PER_PAGE;
}

int buffer_map(struct buffer *buffer, int descriptor, uint32_t slot_count, struct error *error)
{
    SCOPED_DESCRIPTOR int owned = descriptor;
    char *memory = mmap(NULL, (size_t)page_count_of(slot_count) * BUFFER_PAGE_SIZE,
                        PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        return fail_errno(error, "cannot map a buffer for %u probes", slot_count);
    *buffer = (struct buffer){take(owned, -1), slot_count, (struct hit_counters *)memory,
                              (struct slot *)(memory + BUFFER_PAGE_SIZE), NULL};
    return 0;
}

static void buffer_unmap(struct buffer *buffer)
{
    if (!buffer->counters)
        return;
    munmap(buffer->counters, (size_t)page_count_of(buffer->slot_count) * BUFFER_PAGE_SIZE);
    close(buffer->descriptor);
    *buffer = (struct buffer){0};
}

uint32_t buffer_room_for_tallies(uint32_t slot_count)
{
    uint32_t most = BUFFER_SLOT_LIMIT / SLOTS_WITH_TALLY - SLOTS_PER_PAGE;
    return (page_count_of(slot_count < most ? slot_count : most) - 1) * SLOTS_PER_PAGE *
           SLOTS_WITH_TALLY;
}

struct buffer buffer_with_tallies(struct buffer buffer)
{
    buffer.slot_count /= SLOTS_WITH_TALLY;
    buffer.tallies = (struct slot_tally *)(buffer.slots + buffer.slot_count);
    return buffer;
}

int buffer_create_bpf_array(uint32_t page_count)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    return bpf_map_create(BPF_MAP_TYPE_ARRAY, "hit_buffer", sizeof(uint32_t), BUFFER_PAGE_SIZE,
                          page_count, &options);
}

int buffer_table_allocate(struct buffer_table *table, uint32_t slot_count, uint32_t version,
                          struct error *error)
{
    if (version != HIT_BUFFER_VERSION)
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "the producer writes buffers of version %u, and this covtrace reads version "
                    "%d; use parts of one release",
                    version, HIT_BUFFER_VERSION);
    if (slot_count > BUFFER_SLOT_LIMIT)
        return fail(error, ERROR_TOO_LARGE,
                    "a buffer holds %u probes at most, not %u; narrow the plan with --include",
                    BUFFER_SLOT_LIMIT, slot_count);
    int descriptor = table->create(page_count_of(slot_count));
    if (descriptor < 0 && errno == EPERM)
        return fail(error, ERROR_NOT_PERMITTED, "not permitted to use BPF; run covtrace with sudo");
    if (descriptor < 0)
        return fail_errno(error, "cannot make a buffer for %u probes", slot_count);

    size_t id = 0;
    while (id < arrlenu(table->buffers) && table->buffers[id].counters)
        id++;
    if (id == arrlenu(table->buffers))
        arrput(table->buffers, (struct buffer){0});
    return buffer_map(&table->buffers[id], descriptor, slot_count, error) ? -1 : (int)id;
}

void buffer_table_close(struct buffer_table *table, uint32_t id)
{
    if (id >= arrlenu(table->buffers) || !table->buffers[id].counters)
        return;
    table->drain(table->context, &table->buffers[id]);
    buffer_unmap(&table->buffers[id]);
}

void buffer_table_deinit(struct buffer_table *table)
{
    for (size_t id = 0; id < arrlenu(table->buffers); id++)
        buffer_table_close(table, id);
    arrfree(table->buffers);
}
