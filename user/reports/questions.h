/* Questions about one place in the code. Answers go to a stream, and doubts into a list. */
#pragma once

#include "user/reports/coverage.h"

struct answer {
    FILE *stream;
    char **doubts; /* stb_ds array of sentences, which the caller shows and frees */
};

/* The tests that ran "FILE:LINE", one on each line. */
int answer_who(struct answer *answer, const struct coverage *coverage, const char *place,
               struct error *error);

/* The tests to run for a patch against the recorded source, one on each line. */
int answer_affected(struct answer *answer, const struct coverage *coverage,
                    const struct patch_file *patch, struct error *error);

/* The stack at the first hit of each function that matches `glob`. */
int answer_callers(struct answer *answer, const struct coverage *coverage, const char *glob,
                   struct error *error);
