/* A perf map, read after each of the input's parts is added to it or replaces it. */
#include <fcntl.h>
#include <sys/stat.h>

#include "symbolize/perf_map.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_PARTS = 8,
    MOST_LOOKUPS = 16,
};

static void look_up(struct name_table *names)
{
    for (size_t index = 0; index < arrlenu(names->ranges) && index < MOST_LOOKUPS; index++) {
        struct named_range range = names->ranges[index];
        const char *name = name_table_find(names, range.start);
        assert(range.start >= range.end || (name && *name));
        name_table_find(names, range.end);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The current folder is a scratch one, and stands for the target's root. */
    mkdir("tmp", 0700);
    SCOPED_DESCRIPTOR int file = open("tmp/perf-1.map", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    SCOPED(perf_map_deinit)
    struct perf_map map = {.root = open(".", O_PATH), .inner_pid = 1, .owner = geteuid()};
    struct reader input = reader_make(data, size);
    for (int parts = 0; reader_left(&input) && parts < MOST_PARTS; parts++) {
        struct reader part = fuzz_part(&input);
        if (reader_left(&part) % 2 && ftruncate(file, 0) == 0)
            lseek(file, 0, SEEK_SET);
        ssize_t written = write(file, part.at, reader_left(&part));
        assert(written >= 0);
        perf_map_refresh(&map);
        look_up(&map.names);
    }
    return 0;
}
