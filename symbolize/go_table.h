/* The function table that Go's runtime carries, stripped or not. Reads Go 1.16 and later. */
#pragma once

#include "symbolize/binary.h"

struct go_function {
    uint64_t address;
    uint64_t size; /* without the padding that follows */
    const char *name;
    const char *file;    /* the source file of its first instruction, or "" */
    uint32_t line;       /* and that instruction's line */
    uint32_t recover_at; /* the offset at which it resumes after a recovered panic, or 0 */
};

/* An stb_ds array in address order; NULL for other languages. Strings belong to the binary. */
struct go_function *go_table_read(const struct binary *binary);
