/* A recording as a whole file: its header, its schema and its rows. */
#include "tests/fuzz/fuzz.h"
#include "user/reports/coverage.h"
#include "user/store/store.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int descriptor = fuzz_file(data, size);
    SCOPED_MEMORY char *path = string_format("/proc/self/fd/%d", descriptor);
    SCOPED(recording_deinit) struct recording recording = {0};
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    struct error error;
    if (store_read(&recording, path, &error))
        assert(strstr(error.message, path));
    else if (coverage_init(&coverage, &recording, &(struct coverage_options){0}, &error) == 0)
        fuzz_write_reports(&coverage);
    return 0;
}
