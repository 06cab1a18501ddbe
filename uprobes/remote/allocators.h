/* Memory that covtrace shares with targets. A forked child is one more user of its parent's. */
#pragma once

#include "uprobes/remote/remote.h"

/* Addresses and sizes are multiples of this. */
#define ALLOCATOR_GRAIN (UINT64_C(1) << 20)

struct allocator {
    uint8_t *view;    /* here; NULL for an id that is not in use */
    uint64_t address; /* in its users */
    uint64_t inode;   /* as their mappings show it */
    size_t size;
    size_t users;
};

struct allocator_request {
    const char *name;
    size_t code_size, data_size;   /* the first part can be executed, and the second written */
    uint64_t near_start, near_end; /* all of this is to be within 2 GB of all of it */
};

/* `table` is an stb_ds array by id. Returns the lowest id that was free, with one user. */
int allocator_create(struct allocator **table, struct remote *remote,
                     const struct allocator_request *request, struct error *error);

void allocator_retain(struct allocator *table, int id);

/* Unmaps it in `remote`, which is NULL for a user that is gone. True if that was the last user. */
bool allocator_release(struct allocator *table, int id, struct remote *remote);
