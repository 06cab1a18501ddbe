/* What the libFuzzer targets share. */
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

#include "user/reports/formats.h"
#include "user/reports/ranges.h"
#include "user/store/schema.h"

int fuzz_file(const uint8_t *data, size_t size)
{
    int descriptor = memfd_create("input", MFD_CLOEXEC);
    ssize_t written = pwrite(descriptor, data, size, 0);
    assert(written == (ssize_t)size);
    return descriptor;
}

struct reader fuzz_part(struct reader *input)
{
    const uint8_t *start = input->at;
    const uint8_t *end = memmem(start, reader_left(input), FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
    input->at = end ? end + strlen(FUZZ_SEPARATOR) : input->end;
    return reader_make(start, (end ?: input->end) - start);
}

FILE *fuzz_sink(void)
{
    static FILE *sink;
    return sink = sink ?: fopen("/dev/null", "w");
}

struct binary *fuzz_binary(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int descriptor = fuzz_file(data, size);
    struct binary *binary;
    struct error error;
    /* Without a root, the paths that the input names lead nowhere. */
    struct binary_options options = {.path = "/input", .root = -1};
    return binary_open(&binary, descriptor, &options, &error) ? NULL : binary;
}

/* The store refuses every index that is out of range, so it is a check of the whole layout. */
void fuzz_check_layout(const struct layout *layout)
{
    SCOPED_ARRAY uint8_t *bytes = encode_layout(layout, layout->files);
    SCOPED(layout_deinit) struct layout copy = {0};
    size_t budget = STORE_MEMORY_LIMIT;
    bool is_sound = decode_layout(&copy, (struct blob){bytes, arrlenu(bytes), &budget});
    assert(is_sound);
    array_each(point, layout->points)
        assert(point == layout->points ||
               (uint64_t)point[-1].address + point[-1].size <= point->address);
}

void fuzz_check_ranges(const struct line_range *ranges)
{
    array_each(range, ranges)
        assert(range->first <= range->last && (range == ranges || range[-1].last < range->first));
}

void fuzz_write_reports(struct coverage *coverage)
{
    static format_writer *const writers[] = {
        write_functions, write_source, write_never_run, write_tests,     write_markdown, write_json,
        write_lcov,      write_sonar,  write_cobertura, write_opencover, write_drcov};
    array_each(file, coverage->files)
        file->status = SOURCE_MISSING;
    for (size_t index = 0; index < COUNT_OF(writers); index++) {
        struct error error;
        int status = writers[index](fuzz_sink(), coverage, &error);
        assert(status == 0);
    }
}
