/* Runs DWARF call frame instructions, keeping what the unwinder needs: the CFA, bp, bx and ip. */
#pragma once

#include <elfutils/libdw.h>

#include "base/reader.h"
#include "symbolize/unwind_row.h"

/* One function's instructions, and the place of its code in the file. */
struct cfi_function {
    const Dwarf_CIE *common;
    struct reader instructions;
    uint32_t start, size;
};

/* Appends rows that cover the function to an stb_ds array. Starts ascend strictly. */
void cfi_run(const struct cfi_function *function, struct unwind_row **rows);
