/* What the coverage programs in bpf/ share with user space: the hit buffer and the ring records. */
#pragma once

#include <linux/types.h>

#include "maps/file_key.h"

#define HIT_BUFFER_VERSION 1

enum slot_role {
    ROLE_PLAIN,        /* retired at its first hit */
    ROLE_TALLIED,      /* stays armed until the keeper makes it plain */
    ROLE_TEST,         /* stays armed, and each hit starts a span */
    ROLE_ENTRY,        /* stays armed, and each hit is reported */
    ROLE_ENTRY_SEEN,   /* the same, already reported in this second */
    ROLE_ENTRY_PAUSED, /* over the rate limit: retired until the next second */
};

/* One for each probe site. The fields are bytes so that their writers need no atomic operations. */
struct slot {
    __u8 hit;     /* since the last mark */
    __u8 pending; /* a retire request is on its way */
    __u8 role;
    __u8 reason : 7;  /* the enum point_state for which it is unobserved, or 0 */
    __u8 carried : 1; /* hit in the span that a mark has just ended */
};

#define SLOTS_PER_PAGE 1024

/* The first page of the hit buffer. The slots follow it. */
struct hit_counters {
    __u64 traps;
    __u64 first_hits;
    __u64 dropped_retires; /* harmless: the next trap asks again */
    __u64 dropped_notices;
    __u64 dropped_signals; /* notices of those that a handler takes, and that are no fault */
    __u64 dropped_entries;
    __u64 skipped_entries; /* seen, but over the rate limit */
    __u64 paused_entries;  /* how often a function was left unwatched for the rest of a second */
    __u64 probes_armed;
    __u64 stubs;     /* units of functions that have been given one */
    __u64 stub_news; /* grows whenever they have added to the tallies */
};

/* A cookie holds the number of its link above the slot. perf_slots has the slots of perf events. */
#define COOKIE_LINK_SHIFT 32
#define LINK_OF_FILE (1U << 31) /* in the number of a link without a pid */
#define PAGE_OFFSET_MASK 0xfffU

enum member_flags {
    MEMBER_IGNORED = 1,       /* a child that is not followed; it only gets its bytes back */
    MEMBER_SHARES_MEMORY = 2, /* with its parent, as after vfork */
    MEMBER_STARTING = 4,      /* a launched command or an added process, before its exec */
    MEMBER_AUDIT_AT_EXIT = 8,
    MEMBER_AUXILIARY = 16,     /* starting, and its program is not a target */
    MEMBER_DYING = 32,         /* its main thread has left, and the others are about to */
    MEMBER_IN_LAST_AUDIT = 64, /* its main thread is held on its way out, and tells of the end */
};

struct retire_request {
    __u64 address;
    __u32 slot;
    __u32 thread;
    __u32 stranger; /* the process is not selected, and gets all its bytes back */
    __u32 parent;   /* a member whose later children would inherit the breakpoint, or 0 */
};

enum notice_kind {
    NOTICE_FORK,
    NOTICE_EXEC,
    NOTICE_LOAD, /* the first mmap of what may be a library */
    NOTICE_TEST,
    NOTICE_SIGNAL,
    NOTICE_EXIT,
    NOTICE_THREAD, /* a new one, while some stubs count for one thread only */
};

/* Something that happened to a member. A held one goes to the `holds` ring as well. */
struct notice {
    __u64 address; /* the thread's next instruction */
    __u64 time;    /* monotonic nanoseconds */
    struct file_key file;
    __u32 kind;
    __u32 pid;
    __u32 thread;
    __u32 detail; /* the parent, the slot or the signal */
    __u32 flags;  /* the member's */
    __u32 held;
};

/* SIGILL, SIGBUS, SIGFPE and SIGSEGV, which the BPF programs have no header for. */
static inline int signal_is_fault(__u32 signal)
{
    return signal == 4 || signal == 7 || signal == 8 || signal == 11;
}

#define CATCHER_LIMIT 4
#define WAITING_SIZE 1024

struct entry_event {
    __u64 time; /* monotonic nanoseconds */
    __u32 slot;
    __u32 pid;
    __u32 thread;
    char name[16];
    __u32 padding;
};

/* What the hit program leaves, for each CPU, to the program that it tail-calls. */
struct trap_context {
    __u64 time; /* equal to the entry event's */
    __u32 slot;
    __u32 link;
    __u32 first_hit;
    __u32 entry;
    __u64 thread;
};

struct thread_registers {
    __u64 ip;
    __u64 sp;
    __u32 pid;
    __u32 padding;
};

_Static_assert(sizeof(struct slot) * SLOTS_PER_PAGE == 4096, "slots fill a page");
_Static_assert(sizeof(struct hit_counters) == 88, "fixed layout");
_Static_assert(sizeof(struct retire_request) == 24, "fixed layout");
_Static_assert(sizeof(struct notice) == 72, "fixed layout");
_Static_assert(sizeof(struct entry_event) == 40, "fixed layout");
_Static_assert(sizeof(struct trap_context) == 32, "fixed layout");
_Static_assert(sizeof(struct thread_registers) == 24, "fixed layout");
