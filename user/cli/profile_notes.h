/* What the user is told about a profile, on standard error. */
#pragma once

#include "user/profiler/formats/profile_formats.h"

/* The stacks that were cut or dropped. */
void profile_notes_losses(const struct profile *profile);

/* How to get the names or the samples that it lacks. */
void profile_notes_advice(const struct profile *profile);
