/*
 * The contract between the stack programs and the profiler.
 *
 * The kernel side finds the mapping of each address by itself, and gives each file that it meets a
 * number. User space stores the file's unwind table under that number. So a frame means the same
 * in every process, and a fork, an exec or a dlopen of a known file needs no help from user space.
 */
#pragma once

#include <linux/types.h>

#include "maps/file_key.h"
#include "symbolize/unwind_row.h"

enum {
    STACK_FRAME_LIMIT = 512, /* a power of two */
    STACK_KERNEL_FRAME_LIMIT = 64,
    STACK_NAME_SIZE = 16,
    STACK_FILE_NAME_SIZE = 56,
    STACK_FILE_LIMIT = 8192,
    STACK_NODE_ROWS = 256, /* a power of two */
    STACK_NODE_LIMIT = 1 << 16,
    STACK_TABLE_DEPTH = 3,
    STACK_RING_SIZE = 4 << 20,
};

/*
 * A frame is a kernel address, an address in generated code, or a file's number and an offset in
 * that file. A caller's frame points into its call instruction, not after it. STACK_FRAME_KERNEL
 * alone stands for the kernel as a whole.
 */
#define STACK_FRAME_KERNEL (1ull << 63)
#define STACK_FRAME_IN_FILE (1ull << 62)

static inline __u64 stack_frame_make(__u32 file, __u32 offset)
{
    return STACK_FRAME_IN_FILE | (__u64)file << 32 | offset;
}

/* 0 for a frame that lies in no file. */
static inline __u32 stack_frame_file(__u64 frame)
{
    return frame >> 62 == 1 ? (frame & ~STACK_FRAME_IN_FILE) >> 32 : 0;
}

enum stack_file_state {
    STACK_FILE_WANTED,  /* walks stop here, and wake user space */
    STACK_FILE_READY,   /* its table is stored */
    STACK_FILE_NO_TABLE /* walks try the frame pointer */
};

struct stack_file {
    __u32 number; /* from 1 up, and never used again */
    __u32 state;
    __u32 root;  /* the table's top node */
    __u32 depth; /* levels of nodes */
    char name[STACK_FILE_NAME_SIZE];
};

struct stack_node_key {
    __u32 file, index;
};

/* A table is a search tree. Above the lowest level, a row's `offset` is the index of a node. */
struct stack_node {
    struct unwind_row rows[STACK_NODE_ROWS]; /* padded with rows that start at UINT32_MAX */
};

/* Why a walk stopped. */
enum stack_end {
    STACK_WHOLE,
    STACK_TOO_DEEP,
    STACK_TABLE_PENDING,
    STACK_NO_INFORMATION,
    STACK_UNREADABLE,
    STACK_END_COUNT,
};

enum stack_record_kind {
    STACK_RECORD_SAMPLE,
    STACK_RECORD_ENTRY, /* a sample at a probe that reports every call */
    STACK_RECORD_WAIT,  /* the thread is off the CPU until a RESUME */
    STACK_RECORD_RESUME,
    STACK_RECORD_EXEC,
};

/* Followed by `frame_count` frames, innermost first. Ids are of covtrace's pid namespace. */
struct stack_record {
    __u64 time; /* CLOCK_MONOTONIC */
    __u32 pid, tid;
    __u32 probe; /* the slot of the uprobe that asked */
    __u16 frame_count;
    __u8 kind, end;
    char process_name[STACK_NAME_SIZE], thread_name[STACK_NAME_SIZE];
};

/* The answer to "which file does the caller map at `address`?" */
struct stack_query {
    __u64 address;
    __u64 start; /* of the mapping; 0 if none was found */
    struct file_key key;
    __u32 number, padding;
};

_Static_assert(sizeof(struct stack_file) == 72, "fixed layout");
_Static_assert(sizeof(struct stack_record) == 56, "frames are aligned");
_Static_assert(sizeof(struct stack_query) == 56, "fixed layout");
