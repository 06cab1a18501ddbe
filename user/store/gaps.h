/*
 * Gaps: times in which code that a recording is about ran, or may have run, with nothing watching.
 * They lie outside the recording, as the time before an attach does.
 */
#pragma once

#include <stdint.h>

/* Lists of these are stb_ds arrays. */
struct gap {
    char *host;
    char *cause;          /* a clause, as in "the agent was down" */
    int64_t began, ended; /* nanoseconds since 1970 */
};

/*
 * Adds a copy. Gaps of one host and cause that overlap become one, so adding one again is harmless.
 * Past a limit the two that are closest become one too, which overstates and never hides a gap.
 */
void gaps_add(struct gap **gaps, const char *host, const char *cause, int64_t began, int64_t ended);

/* Moves `added` into `gaps`, with no limit, and with a result that does not depend on the order. */
void gaps_merge(struct gap **gaps, struct gap **added);

void gaps_free(struct gap **gaps);
