/* The names that a runtime publishes for its generated code in /tmp/perf-PID.map. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "symbolize/name_table.h"

enum {
    PERF_MAP_ENDING_SIZE = 64,
};

struct perf_map {
    struct name_table names;
    int root;        /* the process's root folder, which outlives the process; -1 if unknown */
    pid_t inner_pid; /* as the process knows itself */
    uid_t owner;
    time_t born;
    off_t consumed;
    char ending[PERF_MAP_ENDING_SIZE]; /* of what was consumed, to notice a rewritten file */
};

/* For a process that is gone, the map stays empty. */
void perf_map_init(struct perf_map *map, pid_t pid);
void perf_map_deinit(struct perf_map *map);

/* Reads what is new. A file older than the process, or owned by a stranger, is ignored. */
void perf_map_refresh(struct perf_map *map);
