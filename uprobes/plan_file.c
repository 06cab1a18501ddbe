/* One list of a plan's parts serves both directions. A checksum comes last. */
#include "uprobes/plan_file.h"

#include <libdeflate.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"

struct transfer {
    FILE *stream;
    bool reads, failed;
    uint64_t left; /* of the file that is read */
    uint32_t checksum;
};

static void transfer_bytes(struct transfer *transfer, void *bytes, size_t size)
{
    if (!size || transfer->failed)
        return;
    transfer->failed = transfer->reads ? fread_unlocked(bytes, size, 1, transfer->stream) != 1
                                       : fwrite_unlocked(bytes, size, 1, transfer->stream) != 1;
    transfer->checksum = libdeflate_crc32(transfer->checksum, bytes, size);
    transfer->left -= size;
}

/* A count that the rest of the file has no room for reads as 0. */
static uint32_t transfer_count(struct transfer *transfer, uint32_t count, size_t size_of_each)
{
    transfer_bytes(transfer, &count, sizeof(count));
    transfer->failed |= transfer->reads && count * size_of_each > transfer->left;
    return transfer->failed ? 0 : count;
}

#define transfer_array(transfer, array)                                                            \
    ({                                                                                             \
        uint32_t count = transfer_count(transfer, arrlenu(array), sizeof(*(array)));               \
        if ((transfer)->reads && count)                                                            \
            arrsetlen(array, count);                                                               \
        transfer_bytes(transfer, array, count * sizeof(*(array)));                                 \
    })

/* A pointer that was read as part of an array is replaced, whatever else fails. */
static void transfer_string(struct transfer *transfer, char **text)
{
    uint32_t length = transfer_count(transfer, transfer->reads ? 0 : strlen(*text), 1);
    if (transfer->reads)
        *text = memory_allocate((size_t)length + 1, 1);
    transfer_bytes(transfer, *text, length);
}

static void transfer_plan(struct transfer *transfer, struct plan *plan)
{
    struct layout *layout = &plan->layout;
    transfer_bytes(transfer, &plan->level, sizeof(plan->level));
    transfer_array(transfer, layout->files);
    array_each(file, layout->files)
        transfer_string(transfer, &file->path);
    transfer_array(transfer, layout->methods);
    array_each(method, layout->methods) {
        transfer_string(transfer, &method->name);
        transfer_string(transfer, &method->title);
    }
    transfer_array(transfer, plan->notes);
    array_each(note, plan->notes)
        transfer_string(transfer, note);
    transfer_array(transfer, layout->scopes);
    transfer_array(transfer, layout->points);
    transfer_array(transfer, layout->edges);
    transfer_array(transfer, plan->states);
    transfer_array(transfer, plan->probes);
    transfer_array(transfer, plan->entries);
    transfer_array(transfer, plan->outcomes);
    transfer_array(transfer, plan->edge_terms);
    transfer_array(transfer, plan->call_terms);
    transfer_array(transfer, plan->stub_blocks);
    uint32_t expected = transfer->checksum, stored = expected;
    transfer_bytes(transfer, &stored, sizeof(stored));
    transfer->failed |= stored != expected;
}

void plan_file_write(FILE *stream, const struct plan *plan)
{
    transfer_plan(&(struct transfer){.stream = stream}, (struct plan *)plan);
}

bool plan_file_read(FILE *stream, struct plan *plan)
{
    *plan = (struct plan){0};
    struct stat status = {0};
    fstat(fileno(stream), &status);
    struct transfer transfer = {.stream = stream, .reads = true, .left = status.st_size};
    transfer_plan(&transfer, plan);
    if (transfer.failed)
        plan_deinit(plan);
    return !transfer.failed;
}
