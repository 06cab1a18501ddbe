/* The stream of events in which .NET names its methods, arriving in the input's parts. */
#include "user/runtimes/dotnet/nettrace.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(nettrace_deinit) struct nettrace stream = {0};
    SCOPED(name_table_deinit) struct name_table names = {0};
    for (struct reader input = reader_make(data, size); reader_left(&input);) {
        struct reader part = fuzz_part(&input);
        nettrace_feed(&stream, part.at, reader_left(&part), &names);
    }
    assert(stream.consumed + arrlenu(stream.pending) <= size);
    if (names.ranges)
        name_table_find(&names, names.ranges->start);
    return 0;
}
