/* Where the probes of one module go, and what a hit on each of them proves. Needs no root. */
#pragma once

#include "base/error.h"
#include "maps/selector.h"
#include "symbolize/binary.h"
#include "symbolize/layout.h"
#include "uprobes/stubs/block.h"

/* stb_ds arrays of globs. An empty array leaves the default in force. */
struct plan_filter {
    char **includes;  /* source paths to keep, system headers and standard libraries included */
    char **excludes;  /* source paths to leave out; they win over `includes` */
    char **functions; /* linkage or readable names to keep */
};

struct plan_options {
    enum level level; /* lowered to LEVEL_FUNCTION for a module without line tables */
    const struct plan_filter *filter;
    int64_t deadline;
    bool (*cancelled)(void *context); /* polled from any thread; once true, stays so; or NULL */
    void *context;
    bool branches, counts;
};

enum plan_probe_flags {
    /* The first probe in a contiguous part of a function. */
    PROBE_STARTS_FUNCTION = 1,
    /*
     * Set at function level on probes that add nothing to a call watched from its entry. They are
     * armed only in functions that are already running when covtrace attaches.
     */
    PROBE_SPARE = 2,
    /* Every hit is wanted. */
    PROBE_COUNTED = 4,
};

/*
 * One for each basic block that has a safe site. The site lies as late in the block as it can, so
 * that a hit proves all the block's points even if the program then crashes.
 */
struct plan_probe {
    uint32_t offset; /* of the probed instruction in the file */
    uint32_t first_point;
    uint32_t point_count;
    uint16_t flags;
    struct selector selector; /* if it has outcomes */
};

/* One way that the branch at a probe can go, which only the registers there tell. */
struct plan_outcome {
    uint32_t probe;
    int32_t key;
};

enum term_kind {
    TERM_UNKNOWN, /* no probe can see it */
    TERM_POINT,
    TERM_OUTCOME,
};

/* A summand of the count of an edge, or of a method's calls. */
struct plan_term {
    uint32_t total;  /* that edge or method */
    uint32_t source; /* the point or the outcome */
    enum term_kind kind : 8;
    bool is_negative;
};

/* A site that runs once for each call of a function that is not inlined, before it calls others. */
struct plan_entry {
    uint32_t offset;
    uint32_t method;
};

struct plan {
    enum level level;
    struct layout layout;
    uint8_t *states; /* stb_ds array; each point's POINT_NOT_HIT, or why it has no probe */
    struct plan_probe *probes;  /* stb_ds array, in offset order */
    struct plan_entry *entries; /* stb_ds array, in offset order */
    char **notes;          /* stb_ds array of sentences: what was left out, and how to add it */
    bool has_other_inputs; /* than binary_files(): split DWARF, or the reason for having none */
    /* stb_ds arrays, for branches and counts. */
    struct plan_outcome *outcomes; /* in order of probe and key */
    struct plan_term *edge_terms, *call_terms;
    struct stub_block *stub_blocks; /* in offset order */
};

/*
 * Fails with ERROR_NOTHING_TO_TRACE when the filter leaves no probe, and with ERROR_TIMED_OUT at
 * the deadline or when cancelled. The same binary and options always give the same plan.
 */
int plan_init(struct plan *plan, struct binary *binary, const struct plan_options *options,
              struct error *error);
void plan_deinit(struct plan *plan);
