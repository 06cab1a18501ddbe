/* The stored format, as docs/format.md describes it: what the writer and the reader agree on. */
#pragma once

#include <sqlite3.h>

#include "user/store/recording.h"

enum {
    STORE_APPLICATION_ID = 0x63767472, /* "cvtr" */
    STORE_VERSION = 1,
    STORE_FILE_LIMIT = 1 << 30,   /* bytes on disk */
    STORE_MEMORY_LIMIT = 1 << 30, /* bytes once unpacked */
};

static inline void guard_statement(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

/* Compresses an stb_ds array into a blob, and frees it. */
uint8_t *encode_blob(uint8_t *plain);

/* Each returns a blob as an stb_ds array. `files` replaces the layout's own. */
uint8_t *encode_layout(const struct layout *layout, const struct layout_file *files);
uint8_t *encode_hits(const struct recorded_module *module);
uint8_t *encode_reasons(const struct recorded_module *module);
uint8_t *encode_edge_states(const struct recorded_module *module);
uint8_t *encode_counts(const struct recorded_module *module);
uint8_t *encode_stacks(const struct recorded_stack *stacks);
uint8_t *encode_runs(const struct span_run *runs);

struct blob {
    const uint8_t *bytes;
    size_t size;
    size_t *budget; /* what may still be allocated for this recording; 0 once that is exceeded */
};

/* Each is false for a blob that is damaged or over the budget, and may leave a part filled in. */
bool decode_layout(struct layout *layout, struct blob blob);
bool decode_states(struct recorded_module *module, struct blob hits, struct blob reasons);
bool decode_edge_states(struct recorded_module *module, struct blob blob);
bool decode_counts(struct recorded_module *module, struct blob blob);
bool decode_stacks(struct recorded_module *module, struct blob blob);
bool decode_runs(struct span_run **runs, const struct recorded_module *modules, uint64_t members,
                 struct blob blob);

/* Takes `size` from the budget. */
static inline bool budget_spend(size_t *budget, size_t size)
{
    *budget = size < *budget ? *budget - size : 0;
    return *budget > 0;
}
