/*
 * Takes stacks from running processes and hands them over with names.
 *
 * One thread of the profiler drains the kernel's ring into a segment, and loads unwind tables.
 * Another, the exporter, swaps that segment for an empty one, resolves it and makes the callbacks.
 * So a slow callback never stops the sampling: once a segment is full, samples count as dropped.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "maps/stacks.h"

enum {
    PROFILER_DEFAULT_FREQUENCY = 99,
    PROFILER_FREQUENCY_LIMIT = 10000,
};

/* The strings are printable UTF-8. */
struct profiler_frame {
    const char *function; /* demangled, or a stand-in such as "libz.so.1+0x4a10" */
    const char *linkage_name;
    const char *file; /* "" if unknown */
    uint32_t line;
};

enum profiler_code {
    PROFILER_CODE_NATIVE,
    PROFILER_CODE_GENERATED,
    PROFILER_CODE_KERNEL,
};

/* One address. A name that is still missing may be filled in just before the interval ends. */
struct profiler_location {
    enum profiler_code code;
    bool is_named;
    bool in_executable;            /* of the process that was chosen */
    const char *module;            /* a path, "[generated code]" or "[kernel]" */
    const char *build_id;          /* "" if unknown */
    uint64_t address;              /* for native code, an offset in the file */
    struct profiler_frame *frames; /* stb_ds array: inlined functions, then the one holding them */
};

struct profiler_thread {
    pid_t pid, tid;
    char process_name[STACK_NAME_SIZE], name[STACK_NAME_SIZE]; /* raw bytes, padded with NULs */
};

/* Lasts for the callback. Its locations and their strings last until on_interval has returned. */
struct profiler_sample {
    int64_t time;   /* on the monotonic clock */
    int64_t weight; /* nanoseconds on the CPU, or spent waiting; 0 at a probe */
    struct profiler_thread thread;
    uint32_t probe; /* the slot of the probe */
    bool is_entry;  /* the probe reported a call, and not only its first hit */
    enum stack_end end;
    const struct profiler_location *const *locations; /* innermost first */
    size_t location_count;
};

struct profiler_interval {
    int64_t began, ended; /* nanoseconds since 1970 */
    uint64_t dropped;     /* records for which there was no room */
    bool is_last;
};

enum profiler_source {
    PROFILER_CPU,
    PROFILER_WAITS,  /* a wait is reported when it ends, and in parts if it outlasts an interval */
    PROFILER_PROBES, /* whoever tail-calls profiler_probe_program() */
};

struct profiler_probes {
    int trap_contexts; /* the hit program's map */
    int attach_type;   /* that the hit program was loaded with */
};

struct profiler_options {
    enum profiler_source source;
    pid_t pid;           /* with its threads and descendants, present and future; 0 for none yet */
    const char *command; /* set if `pid` is about to execute this file: sampling starts there */
    int frequency;       /* samples in a second of CPU time; 0 for the default */
    int64_t interval;    /* nanoseconds; 0 for a single interval */
    bool kernel_frames;
    bool symbols_only;          /* reads no debug information: no inlined frames, files or lines */
    char *const *debug_folders; /* stb_ds array, borrowed until the profiler stops */
    struct profiler_probes probes;

    /* All run on the exporter's thread, and all but on_sample may be NULL. */
    bool (*wants_first_hit)(void *context, uint32_t probe); /* else its frames are not named */
    void (*on_sample)(void *context, const struct profiler_sample *sample);
    void (*on_interval)(void *context, const struct profiler_interval *interval);
    void *context;
};

struct profiler;

/* Sampling has begun when this returns. After a failure no callback is made. */
int profiler_start(struct profiler **profiler, const struct profiler_options *options,
                   struct error *error);

/* Samples a running process too, with its descendants, for as long as that process lives. */
int profiler_add_process(struct profiler *profiler, pid_t pid, struct error *error);

/* Ends the sampling, makes the remaining callbacks and frees the profiler. NULL is allowed. */
void profiler_stop(struct profiler *profiler);

/* The descriptor of the program that takes a stack for PROFILER_PROBES. */
int profiler_probe_program(const struct profiler *profiler);

/* Loads the unwind table of a file that a target is about to run. Any thread may call. */
void profiler_prepare(struct profiler *profiler, int file, int root, const char *path);

/* Why a stack is cut, as a clause. */
const char *profiler_explain_end(enum stack_end end);
