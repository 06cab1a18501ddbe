/*
 * The keeper: a process of its own that holds the BPF programs and the links, and makes every
 * write to a target.
 *
 * It is apart from the recorder for two reasons. It outlives a recorder that is killed, and
 * restores the targets. And the recorder need not wait for the kernel to close the links, which
 * takes a tenth of a second each. It reads no ELF or DWARF: it asks the recorder for sites, through
 * the buffer protocol, and flags hits in a buffer that both map.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "maps/protocol.h"

/* Without uprobe_multi, defining probes takes time that grows with the square of their number. */
#define PERF_PROBE_LIMIT 12000

struct keeper_options {
    pid_t pid;
    bool launched; /* `pid` waits to exec its command */
    bool pooled;   /* there is no `pid`: processes are added, and the keeper outlives them */
    bool follow_children;
    bool branches, counts;
    bool has_spans;       /* is sure to */
    uint32_t avoid;       /* enum kernel_feature bits to do without */
    uint32_t slot_count;  /* for all the modules together */
    uint32_t entry_limit; /* method entries reported in a second */
    int64_t deadline;     /* of the attach */
    int64_t hold_limit;   /* the longest that a thread is held while its new code is planned */
};

/* The recorder's ends of the two sockets. */
struct keeper_handle {
    int requests; /* the keeper's, to be answered */
    int commands; /* to the keeper; shutting it down stops the recording */
    int claim;    /* keeps other recordings off the process while it is open; may be -1 */
};

/* Fails with ERROR_ALREADY_TRACED when another covtrace records the process. */
int keeper_start(struct keeper_handle *handle, const struct keeper_options *options,
                 struct error *error);

/* Ends a span and arms again all that it hit. Returns when that is done. */
int keeper_mark(const struct keeper_handle *handle, enum boundary boundary, const char *name,
                int64_t deadline, struct error *error);

/* Arms a running process and its children in a pool. `flags` are enum member_flags. */
int keeper_add(const struct keeper_handle *handle, pid_t pid, uint32_t flags, bool *from_start,
               int64_t deadline, struct error *error);

/* Brings the tallies up to date with what stubs have counted. */
int keeper_collect(const struct keeper_handle *handle, int64_t deadline, struct error *error);

/* Asks for the end. The keeper restores the targets, and its last request is VERB_CLOSE. */
void keeper_stop(const struct keeper_handle *handle);

/* Lets the next recording of the process begin. */
void keeper_release_claim(struct keeper_handle *handle);

void keeper_handle_deinit(struct keeper_handle *handle);
