/* A recording in memory: what the recorder fills in, the store keeps and the reports read. */
#pragma once

#include "symbolize/layout.h"

struct recorded_frame {
    char *function; /* readable */
    char *file;     /* NULL if unknown */
    uint32_t line;
};

/* Who called a method the first time that it ran. */
struct recorded_stack {
    uint32_t method;
    bool cut;                      /* the outermost frames are missing */
    struct recorded_frame *frames; /* innermost first */
};

/* All arrays in this header are stb_ds arrays. */
struct recorded_module {
    char *path;
    char *identity; /* as binary_identity() gives it */
    enum level level;
    struct layout layout;
    uint8_t *states; /* an enum point_state for each point */
    struct recorded_stack *stacks;
};

/* One process, or `count` short-lived ones of one name that were folded together. */
struct recorded_process {
    char *host;
    char *name;
    int32_t pid;
    uint32_t count;
    int64_t began, ended; /* when it was watched, in nanoseconds since 1970 */
    int64_t watched;      /* for how long, summed over `count` */
    bool from_start; /* its program was watched from its first instruction, start-up included */
};

struct span_hits {
    uint32_t module;
    uint32_t *points; /* ascending */
};

/* What ran between two marks: a test, or a request. Spans of one name count as one. */
struct recorded_span {
    char *name;
    struct span_hits *hits;
};

struct recording {
    int64_t began, ended; /* nanoseconds since 1970 */
    bool finished;        /* false in a checkpoint */
    struct recorded_module *modules;
    struct recorded_process *processes;
    char **notes; /* sentences for the summary: what was left out or lost, and the remedy */
};

void recording_deinit(struct recording *recording);
