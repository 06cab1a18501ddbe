/* Compact unwind tables, made from .eh_frame and .debug_frame. */
#pragma once

#include "symbolize/binary.h"
#include "symbolize/unwind_row.h"

enum {
    UNWIND_ROW_LIMIT = 1 << 24,
};

/*
 * An stb_ds array of at most UNWIND_ROW_LIMIT rows in ascending order, the first at offset 0.
 * Code whose information is missing or corrupt gets UNWIND_NO_INFORMATION.
 */
struct unwind_row *unwind_table_build(struct binary *binary);

/* Where the function around `address` starts, by .eh_frame_hdr, which stripping leaves; or 0. */
uint64_t unwind_function_start(const struct binary *binary, uint64_t address);
