/* Puts probes into the CIL of one method. */
#pragma once

#include "symbolize/cil.h"
#include "user/runtimes/inside/link.h"

/* As CoreCLR takes it, so that stack traces keep their line numbers. */
struct offset_pair {
    uint32_t before, after, is_accurate;
};

struct rewritten {
    uint8_t *body;
    size_t size;
    struct offset_pair *offsets;
    size_t offset_count;
};

struct rewrite_options {
    const struct tracked *assembly;
    const struct managed_point *method;
    bool counts;
    void (*begin_test)(uint64_t *counter); /* called through the assembly's test_token */
};

/* False for a body that is malformed, or is not the one that the points were planned on. */
bool rewrite_method(struct rewritten *result, struct reader original,
                    const struct rewrite_options *options);
void rewritten_deinit(struct rewritten *result);
