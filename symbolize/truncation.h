/*
 * Survives a mapped file that its owner cuts short. Reading past the new end raises SIGBUS; in a
 * guarded mapping it gives zeros instead. Any other SIGBUS goes where it went before. A thread that
 * reads a guarded mapping must not block the signal.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct truncation_guard;

/* Guards all that the calling thread reads, for a library that maps a file and reads it at once. */
struct truncation_guard *truncation_guard_begin(void);

/* From now on it guards this read-only mapping alone, in every thread. */
void truncation_guard_narrow(struct truncation_guard *guard, const void *start, size_t size);

bool truncation_guard_has_tripped(const struct truncation_guard *guard);

/* Comes before the mapping goes. */
void truncation_guard_end(struct truncation_guard *guard);
