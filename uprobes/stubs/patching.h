/* Turns a stopped process over to stubs, and back. It can be left to run at any moment of either.
 */
#pragma once

#include "uprobes/stubs/stub.h"

/* Whether the stubs' code in the process is the file's, but for breakpoints at its own sites. */
bool patching_is_possible(struct remote *remote, const struct arena *arena,
                          const struct stub *stub);

/*
 * Moves the threads that are inside the blocks of `stubs`, an stb_ds array, into the arena. Then
 * writes the patches, and takes the breakpoints out of those blocks.
 */
int patching_apply(struct remote *remote, struct arena *arena, struct stub *const *stubs);

/* How many of the stub's patches are in the process whose `memory` is open; -1 if unreadable. */
int patching_count(int memory, const struct arena *arena, const struct stub *stub);

/* Undoes every patch, and moves the threads out. It needs only the arena at `address`. */
int patching_undo(struct remote *remote, uint64_t address);

/* Whether it is the start of an arena. */
bool patching_is_arena(const struct mapping *mapping);
