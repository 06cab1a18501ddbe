/* A live process as /proc shows it. Pids are those of covtrace's own pid namespace. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct mapping {
    uint64_t start, end, offset;
    uint64_t device, inode; /* inode 0 for anonymous memory */
    bool writable, executable, shared;
    char *path; /* as the process sees it, without " (deleted)"; also "", "[vdso]" and the like */
};

struct process_status {
    pid_t parent;
    uint64_t start_ticks; /* tells two processes with one pid apart */
    bool has_executed;    /* a program, since its fork */
    char name[16];
};

/* Says why `pid` cannot be a target: it is missing, a thread, dead, the kernel's or forbidden. */
int process_check(pid_t pid, struct error *error);

int process_read_status(pid_t pid, struct process_status *status);

/* The pid that the process knows itself by, and the user who owns the files that it makes. */
pid_t process_inner_pid(pid_t pid);
uid_t process_file_user(pid_t pid);

/* stb_ds arrays of ids: every process, the threads of one, and one with its descendants. */
pid_t *process_list_all(void);
pid_t *process_list_threads(pid_t pid);
pid_t *process_list_family(pid_t pid); /* parents come before their children */

/*
 * `pid`, or one of its other threads when the main thread has exited and taken /proc/PID/maps, mem
 * and root with it. -1 when none is left. The functions below take what this returns.
 */
pid_t process_live_thread(pid_t pid);

/* Opens /proc/THREAD/NAME. Fails with errno. */
int process_open(pid_t thread, const char *name, int flags);

/* For reading and writing. Unlike the others it takes a process, and finds a live thread. */
int process_open_memory(pid_t pid);

/* An stb_ds array in address order; NULL when the process is gone. */
struct mapping *process_read_mappings(pid_t thread);
void mappings_free(struct mapping **mappings);

/* Opens the very file that is mapped, even if it was deleted or replaced. Fails with errno. */
int process_open_mapping(pid_t thread, const struct mapping *mapping);

/* Whether `file` is the program that the process runs. */
bool process_is_executable(pid_t thread, int file);

/* Whether it is code from a file, as opposed to data, the vDSO or what a JIT compiler wrote. */
bool mapping_holds_file_code(const struct mapping *mapping);
