/* The formats in which a profile can be written. A failed write shows in the stream's state. */
#pragma once

#include <stdio.h>

#include "user/profiler/profile.h"

struct profile_format {
    const char *name;
    const char *extensions[3];
    bool is_text; /* fit for a terminal, and one profile may follow another in a stream */
    void (*write)(const struct profile *profile, FILE *stream);
};

/* By name, or else by the end of `path`, or else the default. Both may be NULL. */
int profile_format_find(const struct profile_format **format, const char *name, const char *path,
                        struct error *error);

void profile_write_top(const struct profile *profile, FILE *stream);
void profile_write_folded(const struct profile *profile, FILE *stream);
void profile_write_pprof(const struct profile *profile, FILE *stream);
void profile_write_flamegraph(const struct profile *profile, FILE *stream);
