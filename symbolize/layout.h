/* What a module's code consists of: files, methods, points and edges. It holds no results. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LAYOUT_NONE UINT32_MAX

struct layout_file {
    char *path; /* joined to the compilation folder and normalised */
    bool has_checksum;
    uint8_t checksum[16]; /* MD5 of the source as it was compiled, where DWARF has it */
};

/* A function as its author sees it: one method stands for all its inlined copies and clones. */
struct layout_method {
    char *name;    /* the linkage name; unique in the module together with `file` and `line` */
    char *title;   /* the readable name */
    uint32_t file; /* LAYOUT_NONE without debug information */
    uint32_t line; /* of the definition; 0 without debug information */
};

/* One copy of a method. Code that runs in a scope also counts for the scopes above it. */
struct layout_scope {
    uint32_t method;
    uint32_t parent; /* the scope that this one is inlined into, at a lower index, or LAYOUT_NONE */
};

/* A run of instructions in one basic block, with one source line and one scope. */
struct layout_point {
    uint32_t address; /* from the module's base, the page of its lowest PT_LOAD address */
    uint32_t size;    /* 0 for a statement that has no instruction of its own */
    uint32_t scope;
    uint32_t file; /* LAYOUT_NONE, and line 0, for code that belongs to no selected line */
    uint32_t line;
};

/*
 * One way out of a conditional jump or a jump table. The edges of one branch are adjacent, and
 * their paths count from 0. A conditional jump falls through on path 0, and is taken on path 1.
 */
struct layout_edge {
    uint32_t point;   /* that holds the branch, and gives it its line and scope */
    uint32_t address; /* of the branch */
    uint32_t path;
    uint32_t target; /* the address that it leads to */
};

/* All are stb_ds arrays. Points and edges are in address order. */
struct layout {
    struct layout_file *files;
    struct layout_method *methods;
    struct layout_scope *scopes;
    struct layout_point *points;
    struct layout_edge *edges; /* empty unless branches were asked for */
};

enum level {
    LEVEL_FUNCTION, /* a point's state tells only of its methods, not of its line */
    LEVEL_LINE,
};

/* What is known of a point or an edge. The values are stored, so they never change. */
enum point_state {
    POINT_NOT_HIT,
    POINT_HIT,
    /* The rest are the reasons for which a point is unobserved. */
    POINT_NO_SAFE_SITE,    /* its block has no instruction that is safe to probe */
    POINT_UNDECODABLE,     /* its instructions could not be told apart */
    POINT_KERNEL_REFUSED,  /* the kernel would not put a breakpoint there */
    POINT_OTHER_TRACER,    /* another tracer's breakpoint was there first */
    POINT_PROBE_LOST,      /* the breakpoint vanished during the recording */
    POINT_NOT_ARMED,       /* the recording ended before the probe was armed */
    POINT_PROCESS_MISSED,  /* a process ran the module for a while without probes */
    POINT_NOT_IN_ALL_RUNS, /* one of the merged recordings did not watch it */
    POINT_OVER_BUDGET,     /* watching it any longer would have slowed the target too much */
    POINT_NOT_REWRITTEN,   /* the runtime would not let its method be rewritten */
    POINT_ALREADY_RUNNING, /* a call that began before the attach went on in unwatched code */
    POINT_BYPASSED,        /* only in reports: its line ran, but took none of the watched edges */
    POINT_STATE_COUNT,
};

void layout_deinit(struct layout *layout);
