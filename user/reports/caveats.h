/* What a reader must know before trusting a report. */
#pragma once

#include "user/reports/coverage.h"

/* A sentence that introduces the gaps and one for each cause, as an stb_ds array; NULL for none. */
char **describe_gaps(const struct recording *recording);

/* Prints those, and an empty line. A report for people begins with it. */
void print_gaps(FILE *stream, const struct recording *recording);

/* The gaps in brief, and what is amiss with the sources, as an stb_ds array of sentences. */
char **coverage_caveats(const struct coverage *coverage);
