/* Takes the addresses and names of methods from an EventPipe stream, in nettrace format 4 or 5. */
#pragma once

#include "base/reader.h"
#include "symbolize/name_table.h"

/* Starts out zeroed. */
struct nettrace {
    uint8_t *pending; /* stb_ds array: what has come of the next object */
    uint64_t consumed;
    bool *is_method_event; /* stb_ds array, by metadata id */
    bool has_ended;        /* at its end, or at something that it cannot hold */
};

void nettrace_feed(struct nettrace *stream, const void *bytes, size_t size,
                   struct name_table *names);
void nettrace_deinit(struct nettrace *stream);
