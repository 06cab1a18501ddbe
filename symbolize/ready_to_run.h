/* What the ReadyToRun compiler has recorded of its inlining. */
#pragma once

#include "symbolize/assembly.h"

/* Rows of the method table. */
struct inlining {
    uint32_t inliner, inlinee;
};

struct inlining_record {
    struct inlining *pairs; /* stb_ds array */
    bool spans_assemblies;  /* a row may be one of another assembly that was compiled with it */
};

/* False if the record is missing or damaged. The caller frees `pairs` either way. */
bool ready_to_run_read_inlining(const struct assembly *assembly, struct inlining_record *record);
