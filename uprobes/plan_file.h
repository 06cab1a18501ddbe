/* A plan as bytes, for the same build of covtrace to read back. */
#pragma once

#include <stdio.h>

#include "uprobes/plan.h"

/* The caller looks at the stream for errors. */
void plan_file_write(FILE *stream, const struct plan *plan);

/* False, with nothing to release, for a file that is cut short or damaged. */
bool plan_file_read(FILE *stream, struct plan *plan);
