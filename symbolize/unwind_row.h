/* One row of an unwind table: how to get from a frame to its caller's. BPF programs read it too. */
#pragma once

#include <linux/types.h>

/* DWARF's numbers for the x86-64 registers. */
enum unwind_register {
    UNWIND_BX = 3,
    UNWIND_BP = 6,
    UNWIND_SP = 7,
    UNWIND_IP = 16,
    UNWIND_REGISTER_COUNT,
};

/* The CFA is the caller's stack pointer. The return address lies just below it. */
enum unwind_rule {
    UNWIND_NO_INFORMATION,     /* try the frame pointer */
    UNWIND_OFFSET,             /* CFA = base + offset */
    UNWIND_INDIRECT,           /* CFA = *(base + offset): a realigned stack */
    UNWIND_INDIRECT_PLUS_8,    /* CFA = *(base + offset) + 8: OpenSSL's assembly */
    UNWIND_PLT,                /* CFA = sp + 8, or sp + 16 from byte `offset` of each entry on */
    UNWIND_RETURN_IN_REGISTER, /* CFA = sp + offset, and `base` holds the return address */
    UNWIND_SIGNAL,             /* sp points at a ucontext_t */
    UNWIND_GO,                 /* the frame pointer once it is set up; before, CFA = sp + offset */
    UNWIND_OUTERMOST,          /* the thread's first frame */
    UNWIND_UNSUPPORTED,
};

/* Where the caller's bp or bx is. Any other value N means "saved at CFA + 8 N". */
enum unwind_slot {
    UNWIND_SLOT_UNCHANGED = 0,
    UNWIND_SLOT_AT_BP = 126,
    UNWIND_SLOT_LOST = 127,
};

/* A row holds from `start` to the start of the next. */
struct unwind_row {
    __u32 start; /* an offset in the file */
    __s32 offset;
    __u8 rule;
    __u8 base;
    __s8 bp_slot, bx_slot;
};

_Static_assert(sizeof(struct unwind_row) == 12, "rows cross the kernel boundary");
