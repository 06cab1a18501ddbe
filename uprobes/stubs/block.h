/*
 * A stub is a copy of a function's blocks that counts as it runs. Calls, system calls and traps
 * stay where they are, and the stub jumps to them, so that every return address is the program's
 * own. Each place where control comes back into the function is patched with a jump to the stub.
 */
#pragma once

#include <stdint.h>

enum {
    BREAKPOINT = 0xcc, /* no patch may have it at a site: the kernel would take it for its own */
    STUB_JUMP_SIZE = 5,
    STUB_SHORT_JUMP_SIZE = 2,
};

enum stub_block_flags {
    STUB_STARTS_FUNCTION = 1,
    STUB_PATCHED = 2,
    STUB_ENDS_IN_PLACE = 4, /* the stub jumps to its last instruction */
    STUB_MAKES_CALL = 8,    /* the patch needs its call's bytes, so the stub pushes and jumps */
};

/* All are offsets in the file. A block that stays under its uprobe is not listed. */
struct stub_block {
    uint32_t start, end;
    uint32_t site;       /* of its probe, or 0 */
    uint32_t trampoline; /* where a short patch finds its jump to the stub, or 0 */
    uint32_t flags;
};
