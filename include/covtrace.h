/*
 * libcovtrace: records which functions and lines of a running program ran.
 *
 *     covtrace_open -> covtrace_add_consumer... -> covtrace_start -> covtrace_wait
 *                   -> covtrace_mark... -> covtrace_stop -> covtrace_close
 *
 * Threads. Any thread may call any function, and calls may overlap, except that open, start, stop
 * and close follow one another and nothing overlaps close. The library calls a consumer's
 * callbacks one at a time: `sample`, and `entry` with `stacks`, on a profiler's thread, `cleanup`
 * on the thread that removes the consumer or stops or closes the recording, and the rest on the
 * recorder's thread. A callback may call covtrace_status and nothing else here. What it is given
 * lasts until it returns.
 *
 * Processes. covtrace_start forks a helper process, which holds the probes and restores the target
 * however the caller ends. The caller gets no signal handlers and no children but the command.
 *
 * A function that takes a covtrace_error returns 0, or -1 with the error filled in.
 */
#ifndef COVTRACE_H
#define COVTRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#define COVTRACE_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

enum covtrace_error_kind {
    COVTRACE_OK,
    COVTRACE_BAD_USAGE,
    COVTRACE_NO_PROCESS,
    COVTRACE_NOT_PERMITTED,
    COVTRACE_KERNEL_TOO_OLD,
    COVTRACE_NOTHING_TO_TRACE,
    COVTRACE_ALREADY_TRACED,
    COVTRACE_INCOMPATIBLE_VERSION,
    COVTRACE_TIMED_OUT,
    COVTRACE_BAD_INPUT,
    COVTRACE_TOO_LARGE,
    COVTRACE_SYSTEM_ERROR,
};

struct covtrace_error {
    enum covtrace_error_kind kind;
    char message[1024]; /* the object, the cause and the remedy */
};

enum covtrace_level {
    COVTRACE_LEVEL_BEST, /* lines where there is debug information, functions elsewhere */
    COVTRACE_LEVEL_FUNCTION,
    COVTRACE_LEVEL_LINE,
    COVTRACE_LEVEL_NONE, /* no coverage: only the entries of `traced_functions` */
};

/* Kernel features to do without, as if the kernel lacked them. */
enum covtrace_feature {
    COVTRACE_UPROBE_MULTI = 1,
    COVTRACE_PID_FILTER = 2,
    COVTRACE_FORCED_WRITES = 4,
    COVTRACE_FILE_LINKS = 8, /* probes that also reach processes that were not selected */
};

/* Zero is the default for every field but `size`. Lists end with NULL; all are copied. */
struct covtrace_options {
    size_t size;                /* sizeof(struct covtrace_options) */
    pid_t pid;                  /* the process to attach to, or */
    const char *const *command; /* the command to launch, or */
    bool pooled;                /* neither: see covtrace_add_process */
    const char *output;         /* where to store the recording; NULL stores nothing */
    enum covtrace_level level;
    bool branches;  /* record which way each branch went */
    bool counts;    /* record how often each function, line and edge ran */
    bool no_follow; /* leave children out */
    bool stacks;    /* keep the stack of each function's first hit, and of each entry */
    const char *const *modules, *const *includes, *const *excludes, *const *functions; /* globs */
    const char *const *test_functions;   /* globs: each entry to one starts a span */
    const char *const *traced_functions; /* globs: each entry to one reaches `entry` */
    const char *const *debug_folders;
    uint32_t entry_limit; /* entries reported in a second; 1000 */
    uint32_t sample_rate; /* stack samples in a second of CPU time; none */
    uint32_t timeout_ms;  /* for the whole attach; 60 s */
    uint32_t probe_limit; /* for all modules together; see docs/limits.md */
    uint32_t avoid;       /* enum covtrace_feature bits */
};

struct covtrace_module {
    const char *path;
    const char *identity; /* its build id, or a hash of its content */
    size_t method_count;
    size_t point_count;
    bool has_lines;
};

struct covtrace_method {
    const struct covtrace_module *module;
    const char *name;  /* for the linker */
    const char *title; /* for people */
    const char *file;  /* NULL if unknown */
    uint32_t line;
};

/* A run of instructions that belongs to one source line. */
struct covtrace_point {
    const struct covtrace_method *method;
    uint32_t address; /* from the module's base */
    const char *file; /* NULL if unknown */
    uint32_t line;
};

struct covtrace_frame {
    const char *function;
    const char *file; /* NULL if unknown */
    uint32_t line;
};

/* A thread at one moment. */
struct covtrace_moment {
    int64_t time; /* nanoseconds since 1970 */
    pid_t pid, thread;
    const char *thread_name;
    const struct covtrace_frame *frames; /* innermost first; none for an entry without `stacks` */
    size_t frame_count;
    bool cut; /* the outermost frames are missing */
};

/* Any callback may be NULL. */
struct covtrace_callbacks {
    size_t size; /* sizeof(struct covtrace_callbacks) */
    void *context;
    /* Globs that narrow what this consumer hears of; NULL lets all through. */
    const char *module_filter, *function_filter;
    /* A module has been planned. */
    void (*module)(void *context, const struct covtrace_module *module);
    /* A method, or a point, has run for the first time since the start or the last reset. */
    void (*method)(void *context, const struct covtrace_method *method);
    void (*point)(void *context, const struct covtrace_point *point);
    /* One of `traced_functions` has been entered. */
    void (*entry)(void *context, const struct covtrace_method *method,
                  const struct covtrace_moment *moment);
    /* A sample with a frame that passes `function_filter`. */
    void (*sample)(void *context, const struct covtrace_moment *moment);
    /* Runs exactly once, last, however the recording ends. `failure` is NULL if all went well. */
    void (*cleanup)(void *context, const struct covtrace_error *failure);
};

enum covtrace_phase {
    COVTRACE_ATTACHING,
    COVTRACE_RECORDING, /* every probe is armed */
    COVTRACE_ENDED,     /* by the target's exit, a failure or covtrace_stop */
};

struct covtrace_status {
    size_t size; /* set to sizeof(struct covtrace_status) before the call */
    enum covtrace_phase phase;
    pid_t pid;
    int64_t elapsed_ms; /* since every probe was armed */
    uint64_t modules, processes, spans;
    uint64_t methods, methods_hit;
    uint64_t probes, probes_hit, probes_armed;
    uint64_t traps;
    uint64_t stubs;           /* groups of hot functions that count inside the target */
    uint64_t events_dropped;  /* forks, execs and exits lost to a full buffer */
    uint64_t entries_skipped; /* seen, but over the limit or lost to a full buffer */
    uint64_t entry_pauses;    /* times that a function went unwatched for the rest of a second */
    uint64_t stacks_dropped;  /* samples, and entries with `stacks`, lost to a full buffer */
    char engine[96];          /* how probes are attached and retired on this kernel */
    char span[256];           /* the name of the current one, or "" */
};

struct covtrace;
struct covtrace_consumer;

/* Checks the options and the output, and touches no target. */
int covtrace_open(struct covtrace **recording, const struct covtrace_options *options,
                  struct covtrace_error *error);

/*
 * A consumer that comes late hears of the modules so far, and of what is hit from then on. One
 * that comes after covtrace_stop is refused, and cleaned up. `consumer` may be NULL.
 */
int covtrace_add_consumer(struct covtrace *recording, const struct covtrace_callbacks *callbacks,
                          struct covtrace_consumer **consumer, struct covtrace_error *error);

/* Runs its cleanup. Harmless after covtrace_stop, which has done so already. */
void covtrace_remove_consumer(struct covtrace *recording, struct covtrace_consumer *consumer);

/* Begins the attach, which goes on in the background. covtrace_stop tells if it failed. */
int covtrace_start(struct covtrace *recording, struct covtrace_error *error);

/* Waits until `phase` or a later one, or for `timeout_ms` (-1: for ever). Returns the phase. */
enum covtrace_phase covtrace_wait(struct covtrace *recording, enum covtrace_phase phase,
                                  int timeout_ms);

/* For poll(): readable once `phase` or a later one is reached. Do not read or close it. */
int covtrace_phase_descriptor(const struct covtrace *recording, enum covtrace_phase phase);

void covtrace_status(struct covtrace *recording, struct covtrace_status *status);

enum covtrace_process_flags {
    /* It has yet to exec the program of interest, and is armed at that exec. */
    COVTRACE_BEFORE_EXEC = 1,
    /* Its program is selected as a child's would be, so not if it is one of the system's. */
    COVTRACE_AUXILIARY = 2,
};

/*
 * Adds a process, with its children, to a pooled recording that has reached COVTRACE_RECORDING.
 * Such a recording starts empty, outlives its processes, and touches no others. Processes of one
 * build share one plan, and a probe that one of them hits is retired in all.
 *
 * A running process is armed when this returns. With COVTRACE_BEFORE_EXEC the call returns at once
 * and sets `from_start`, unless the process has executed a program since its fork: it is then
 * added as a running one. Adding a process again is harmless. `from_start` may be NULL.
 */
int covtrace_add_process(struct covtrace *recording, pid_t pid, uint32_t flags, bool *from_start,
                         struct covtrace_error *error);

/* Starts a named span. When it returns, every probe is armed again. */
int covtrace_mark(struct covtrace *recording, const char *name, struct covtrace_error *error);

/* Forgets every hit and span so far. When it returns, every probe is armed again. */
int covtrace_reset(struct covtrace *recording, struct covtrace_error *error);

/* Stores what has been recorded so far at `path`. Needs `output`. */
int covtrace_snapshot(struct covtrace *recording, const char *path, struct covtrace_error *error);

/* Restores the target, stores the recording and cleans up the consumers. Reports any failure. */
int covtrace_stop(struct covtrace *recording, struct covtrace_error *error);

/* The table and the notes that the command line prints. */
void covtrace_print_summary(struct covtrace *recording, FILE *stream);

/* Waits for a launched command's end. Returns its status as a shell would: 128 + N for signal N. */
int covtrace_wait_for_command(struct covtrace *recording);

/* Stops the recording if need be, and frees it. A launched command runs on. Takes NULL. */
void covtrace_close(struct covtrace *recording);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
