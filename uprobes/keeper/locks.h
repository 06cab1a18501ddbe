/*
 * Keeps covtraces out of each other's way, with byte locks on one file. Tracers share a site's one
 * breakpoint, so one that retires it blinds the other. The kernel drops the locks of a dead holder.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define RUN_FOLDER "/run/covtrace"

enum lock_kind {
    LOCK_RECORDING,  /* of a process: a recorder is at work on it */
    LOCK_PATCHED,    /* of a process: a keeper has yet to restore it */
    LOCK_INTEREST,   /* of an inode, shared: a keeper has sites in the file */
    LOCK_FILE_LINKS, /* of an inode: a keeper arms every process that maps the file */
    LOCK_ARENA,      /* of an inode: a keeper collects from the stubs in it */
    LOCK_TURN,       /* of the machine: a keeper is making or closing links */
};

/* -1 where /run cannot be written. Every lock on that descriptor then seems to be free. */
int locks_open(void);

#define PID_BITS 24

/* The pid, with its namespace above PID_BITS. */
uint64_t locks_process_key(pid_t pid);

/*
 * The kernel takes one lock of the whole machine for each probe. Threads that make or close links
 * side by side hand it over at every probe, which is many times slower than one after another and
 * holds up every fork. This waits for a turn, which lasts until the descriptor is closed, and goes
 * on without one after `patience`.
 */
int locks_take_turn(int64_t patience);

bool lock_try(int locks, enum lock_kind kind, uint64_t key);
void lock_release(int locks, enum lock_kind kind, uint64_t key);
bool lock_is_held_elsewhere(int locks, enum lock_kind kind, uint64_t key);
bool lock_wait_until_free(int locks, enum lock_kind kind, uint64_t key, int64_t deadline);
