/* Output files that appear whole or not at all, and belong to the invoking user. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct output {
    FILE *stream;
    char *path;
    char *temporary; /* NULL when writing straight to standard output, a device or a pipe */
};

/* A NULL `path` or "-" is standard output. An existing file stays as it is until the commit. */
int output_init(struct output *output, const char *path, struct error *error);

/* Reports any failed write, and puts the file in place. */
int output_commit(struct output *output, struct error *error);

/* Discards what was not committed. Suits SCOPED(), on a zeroed struct too. */
void output_deinit(struct output *output);
