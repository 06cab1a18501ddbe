/* Starting other programs from a process with threads, and the agent's messages to its own. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * Runs `arguments` from `path`, which is looked for in PATH, with no signal blocked. `streams`
 * become its first three descriptors, and -1 leaves one as it is. Returns its pid; fails with
 * errno.
 */
pid_t child_start(const char *path, const char *const *arguments, const int streams[3]);

/* Takes over `message`. `descriptor` goes with it unless it is -1. Fails with errno. */
int message_send(int socket, json_t *message, int descriptor, int64_t deadline);

/* NULL with errno on failure. `descriptor` is set to the one that came, or -1. */
json_t *message_receive(int socket, int *descriptor, int64_t deadline);
