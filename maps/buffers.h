/* Hit buffers: memory that a producer writes flags into, and that outlives the producer. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "maps/hits.h"
#include "maps/tallies.h"

#define BUFFER_SLOT_LIMIT (1U << 25)

struct buffer {
    int descriptor;
    uint32_t slot_count;
    struct hit_counters *counters; /* NULL when closed */
    struct slot *slots;
    struct slot_tally *tallies; /* NULL but in a view from buffer_with_tallies() */
};

/* How many slots to ask for, so that `slot_count` of them can have tallies behind them. */
uint32_t buffer_room_for_tallies(uint32_t slot_count);

/* A view of a buffer that was made with such room. It is not unmapped. */
struct buffer buffer_with_tallies(struct buffer buffer);

/* Maps a buffer that is made or was received. Takes over `descriptor`. */
int buffer_map(struct buffer *buffer, int descriptor, uint32_t slot_count, struct error *error);

/* Makes the memory of a buffer: a mappable BPF array. Fails with errno. */
int buffer_create_bpf_array(uint32_t page_count);

struct buffer_table {
    int (*create)(uint32_t page_count);
    void (*drain)(void *context, struct buffer *buffer);
    void *context;
    struct buffer *buffers; /* stb_ds array, by id */
};

/*
 * Returns the lowest id that is not in use. The refusals are ERROR_INCOMPATIBLE_VERSION,
 * ERROR_TOO_LARGE, ERROR_NOT_PERMITTED and, for want of memory, ERROR_SYSTEM.
 */
int buffer_table_allocate(struct buffer_table *table, uint32_t slot_count, uint32_t version,
                          struct error *error);

/* Drains the buffer, then releases it. Does nothing for an id that is not in use. */
void buffer_table_close(struct buffer_table *table, uint32_t id);

void buffer_table_deinit(struct buffer_table *table);
