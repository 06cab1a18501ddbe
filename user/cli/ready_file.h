/* --ready-file: tells a script that the work has begun. */
#pragma once

#include "base/output.h"

/* Checks that `path` can be written, and removes an old one. With NULL, there is no ready file. */
int ready_file_init(struct output *ready, const char *path, struct error *error);

/* Makes it appear. Release `ready` with output_deinit(). */
int ready_file_create(struct output *ready, struct error *error);
