/* A source file: its lines, and the markers that leave some out. */
#include "tests/fuzz/fuzz.h"
#include "user/reports/markers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int descriptor = fuzz_file(data, size);
    SCOPED(source_deinit) struct source source = {0};
    bool is_read = source_read(&source, descriptor);
    assert(is_read);
    SCOPED_ARRAY struct line_range *ranges = markers_find(&source, size % 2 ? "BR_" : "");
    fuzz_check_ranges(ranges);
    source_split(&source);
    array_each(line, source.lines)
        assert(!strchr(*line, '\n'));
    return 0;
}
