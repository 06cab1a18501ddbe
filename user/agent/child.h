/* Starting another program from a process with threads. */
#pragma once

#include <sys/types.h>

/*
 * Runs `arguments` from `path`, which is looked for in PATH, with no signal blocked. `streams`
 * become its first three descriptors, and -1 leaves one as it is. Returns its pid; fails with
 * errno.
 */
pid_t child_start(const char *path, const char *const *arguments, const int streams[3]);
