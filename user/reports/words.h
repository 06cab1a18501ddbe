/* The phrases and figures that several reports print. */
#pragma once

#include "user/reports/coverage.h"

/* A short text that is returned by value. */
struct phrase {
    char text[128];
};

/* "hit", "not hit" or "unobserved". */
const char *state_name(enum point_state state);

/* Why a point is unobserved: as a stable key, and as a clause for a person. */
const char *reason_key(enum point_state state);
const char *reason_text(enum point_state state);

/* "3/4" and "75.0%", or "-" when nothing was watched. */
struct phrase phrase_fraction(struct tally tally);
struct phrase phrase_percent(struct tally tally);

/* "1 line", "2 lines". */
struct phrase phrase_count(size_t count, const char *noun);

/* "1 call", "at least 7 calls". */
struct phrase phrase_runs(uint64_t count, const char *noun);

/* "2 lines, 1 function", "3 branches", or all of them. `last` is the last separator. */
struct phrase phrase_amounts(size_t lines, size_t functions, size_t branches, const char *last);

/* What follows the name of a file whose text cannot be shown, as " (source missing)". */
struct phrase phrase_source(const struct covered_file *file);

/* "250 ms", "3.5 h". */
struct phrase phrase_duration(double seconds);

/* "3 processes on 2 hosts for 3.5 h in all". */
struct phrase phrase_watched(const struct recording *recording);

/*
 * If any line is in `state`, prints `prefix` and up to `most` ranges, as in "3-7, 12". A range runs
 * on over lines without code.
 */
void print_ranges(FILE *stream, const char *prefix, const struct covered_line *begin,
                  const struct covered_line *end, enum point_state state, size_t most);

bool any_watched_from_start(const struct recording *recording);

/* Prints printable text and a newline. */
void print_line(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));

void print_notes(FILE *stream, const struct recording *recording);
