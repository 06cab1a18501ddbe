/* From an address in a binary to its function, file and line, inlined calls included. */
#pragma once

#include "symbolize/binary.h"

/* The strings live as long as the binary. */
struct source_position {
    const char *name;   /* the linkage name; NULL if unknown */
    const char *folder; /* what a relative `file` starts from */
    const char *file;   /* NULL if unknown */
    uint32_t line;
};

struct source_lookup;

/* Borrows the binary, and indexes each unit of its debug information on first use. */
struct source_lookup *source_lookup_open(struct binary *binary);
void source_lookup_close(struct source_lookup *lookup);

/*
 * An stb_ds array that is never empty: the inlined functions, innermost first, and last the
 * function that holds the code. All but the first have the line of their call.
 */
struct source_position *source_lookup_find(struct source_lookup *lookup, uint64_t address);
