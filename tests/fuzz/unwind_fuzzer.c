/* What the profiler reads of an ELF file: its unwind tables, and names and lines for addresses. */
#include "symbolize/source_lookup.h"
#include "symbolize/unwind_table.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_LOOKUPS = 32,
};

static void look_up(struct binary *binary, struct source_lookup *lookup, uint64_t offset)
{
    uint64_t address;
    if (!binary_address_of_offset(binary, offset, &address))
        return;
    unwind_function_start(binary, address);
    SCOPED_ARRAY struct source_position *positions = source_lookup_find(lookup, address);
    assert(arrlenu(positions));
    array_each(position, positions)
        fprintf(fuzz_sink(), "%s%s%s", position->name ?: "", position->folder ?: "",
                position->file ?: "");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct binary *binary = fuzz_binary(data, size);
    if (!binary)
        return 0;
    SCOPED_ARRAY struct unwind_row *rows = unwind_table_build(binary);
    assert(arrlenu(rows) && rows->start == 0);
    struct source_lookup *lookup = source_lookup_open(binary);
    array_each(row, rows) {
        assert(row->rule <= UNWIND_UNSUPPORTED && (row == rows || row[-1].start < row->start));
        if (row - rows < MOST_LOOKUPS)
            look_up(binary, lookup, row->start);
    }
    source_lookup_close(lookup);
    binary_close(binary);
    return 0;
}
