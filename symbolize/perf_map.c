/* Reads perf maps: lines of "START SIZE name", which grow at the end or are written anew. */
#include "symbolize/perf_map.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "symbolize/process.h"

enum {
    CHUNK_SIZE = 1 << 16, /* also the longest line */
    MAP_SIZE_LIMIT = 256 << 20,
    LARGEST_FUNCTION = 16 << 20,
    CLOCK_SLACK_SECONDS = 2,
};

void perf_map_init(struct perf_map *map, pid_t pid)
{
    *map = (struct perf_map){.root = -1};
    struct process_status status;
    if (process_read_status(pid, &status))
        return;
    map->root = process_open(process_live_thread(pid), "root", O_PATH);
    map->inner_pid = process_inner_pid(pid);
    map->owner = process_file_user(pid);
    map->born = (clock_wall() - clock_read(CLOCK_BOOTTIME)) / SECOND +
                status.start_ticks / sysconf(_SC_CLK_TCK) - CLOCK_SLACK_SECONDS;
}

void perf_map_deinit(struct perf_map *map)
{
    name_table_deinit(&map->names);
    guard_close(&map->root);
    map->root = -1;
}

static void add_line(struct perf_map *map, char *line)
{
    char *size_text, *name;
    uint64_t start = strtoull(line, &size_text, 16), size = strtoull(size_text, &name, 16);
    if (*size_text == ' ' && *name == ' ' && name[1] && size <= LARGEST_FUNCTION)
        name_table_add(&map->names, start, size, name + 1);
}

static void read_ending(const struct perf_map *map, int descriptor, char *ending)
{
    size_t size = map->consumed < PERF_MAP_ENDING_SIZE ? map->consumed : PERF_MAP_ENDING_SIZE;
    memset(ending, 0, PERF_MAP_ENDING_SIZE);
    (void)!pread(descriptor, ending, size, map->consumed - size);
}

/* A line that the runtime has not finished is left for the next time. */
static void read_lines(struct perf_map *map, int descriptor)
{
    SCOPED_MEMORY char *chunk = memory_resize(NULL, CHUNK_SIZE);
    while (!map->names.is_full) {
        ssize_t size = pread(descriptor, chunk, CHUNK_SIZE, map->consumed);
        char *line = chunk;
        for (char *end; size > 0 && (end = memchr(line, '\n', chunk + size - line));) {
            *end = '\0';
            add_line(map, line);
            line = end + 1;
        }
        map->consumed += line == chunk && size == CHUNK_SIZE ? size : line - chunk;
        map->names.is_full |= map->consumed >= MAP_SIZE_LIMIT;
        if (size < CHUNK_SIZE)
            break;
    }
}

void perf_map_refresh(struct perf_map *map)
{
    if (map->root < 0)
        return;
    SCOPED_MEMORY char *path = string_format("/tmp/perf-%d.map", map->inner_pid);
    /* A link could make another user's file pass for the map. */
    SCOPED_DESCRIPTOR int descriptor =
        file_open_regular(map->root, path, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) || status.st_mtime < map->born ||
        (status.st_uid != map->owner && status.st_uid != 0))
        return;
    char ending[PERF_MAP_ENDING_SIZE];
    read_ending(map, descriptor, ending);
    if (memcmp(ending, map->ending, sizeof(ending)) != 0) {
        name_table_deinit(&map->names);
        map->consumed = 0;
    }
    read_lines(map, descriptor);
    read_ending(map, descriptor, map->ending);
}
